"""Parquet inputs: a log of clicks, and the users' profiles. Every column is an int64, or text."""

import os
import runpy
import tempfile
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from math import ceil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.inputs import warm
from tests.support.paths import ROOT

_GROUP_ROWS = 1_000_000
_MONTH_S = 30 * 86_400
_FEWEST_JOINED = 1_000_000  # 24 MB, so that no scale makes a side small enough to broadcast


@dataclass(frozen=True)
class BotClicks:
    """The demo's clicks (user, ts), in one file."""

    rows: int = 200_000

    def __str__(self) -> str:
        return f"{self.rows:,} clicks, most of them a bot's"

    def times(self, factor: float) -> "BotClicks":
        return BotClicks(max(1, int(self.rows * factor)))

    def prepare(self, folder: Path) -> Path:
        demo = runpy.run_path(str(ROOT / "examples/demo.py"))
        demo["make_clicks"](self.rows).to_parquet(path := folder / f"bot-{self.rows}.parquet")
        warm(path)
        return path


@dataclass(frozen=True)
class Clicks:
    """A folder with `clicks.parquet` (user, ts, value), and `profiles.parquet` (user, age, score).

    At skew 0 the users take turns, so their groups are of one size. Profiles have unique keys,
    which include every user's. Any `offers.parquet` (user, ts, price) has the clicks' skew.
    """

    rows: int
    users: int = 20_000
    skew: float = 1.1
    profiles: int = 0
    seed: int = 0
    has_text_users: bool = False
    offers: int = 0

    def __str__(self) -> str:
        profiles = f", {self.profiles:,} profiles" if self.profiles else ""
        users = "users named by text" if self.has_text_users else "users"
        offers = f", {self.offers:,} offers" if self.offers else ""
        return f"{self.rows:,} clicks of {self.users:,} {users}{profiles}{offers}"

    def times(self, factor: float) -> "Clicks":
        fewest = _FEWEST_JOINED if self.profiles else 0
        rows, profiles = (max(fewest, int(count * factor)) for count in (self.rows, self.profiles))
        return replace(
            self, rows=max(1, rows), profiles=profiles, offers=ceil(self.offers * factor)
        )

    def prepare(self, folder: Path) -> Path:
        path = folder / "-".join(["clicks", *map(str, astuple(self))])
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=folder) as temporary:
                (draft := Path(temporary, "draft")).mkdir()
                chance = np.random.default_rng(self.seed)
                _write(draft / "clicks.parquet", self._clicks(chance))
                if self.profiles:
                    _write(draft / "profiles.parquet", self._profiles(chance))
                if self.offers:
                    _write(draft / "offers.parquet", self._offers(chance))
                os.rename(draft, path)
        for file in path.iterdir():
            warm(file)
        return path

    def _clicks(self, chance: np.random.Generator) -> Iterator[pa.Table]:
        weights = np.arange(1, self.users + 1) ** -float(self.skew)
        ids = _ids(np.arange(self.users))
        users = pa.array([f"user-{id}" for id in ids] if self.has_text_users else ids)
        for start in range(0, self.rows, _GROUP_ROWS):
            rows = min(_GROUP_ROWS, self.rows - start)
            if self.skew:
                ranks = chance.choice(self.users, rows, p=weights / weights.sum())
            else:
                ranks = np.arange(start, start + rows) % self.users
            times, values = chance.integers(_MONTH_S, size=rows), chance.integers(1000, size=rows)
            yield pa.table({"user": users.take(ranks), "ts": times, "value": values})

    def _offers(self, chance: np.random.Generator) -> Iterator[pa.Table]:
        """The time decides the price, so it does not matter which of two ties a tool takes."""
        for table in replace(self, rows=self.offers)._clicks(chance):
            yield table.drop_columns("value").append_column("price", [table["ts"].to_numpy() % 997])

    def _profiles(self, chance: np.random.Generator) -> Iterator[pa.Table]:
        ranks = chance.permutation(self.profiles)
        for start in range(0, self.profiles, _GROUP_ROWS):
            ids = _ids(ranks[start : start + _GROUP_ROWS])
            ages, scores = chance.integers(18, 90, len(ids)), chance.integers(10**6, size=len(ids))
            yield pa.table({"user": ids, "age": ages, "score": scores})


def _ids(ranks: np.ndarray) -> np.ndarray:
    """Distinct and scattered, so no tool can index an array by them or prune by their range."""
    return ranks * 2_654_435_761 % 2**40


def _write(path: Path, groups: Iterator[pa.Table]) -> None:
    first = next(groups)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for group in groups:
            writer.write_table(group)
