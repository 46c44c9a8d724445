"""The jobs on which unskew races its peers, with default options."""

from dataclasses import dataclass, field, replace

from benchmarks.clicks import BotClicks, Clicks
from benchmarks.inputs import GB, MB, ONE_LINE, Documents, WordLines, records, words
from benchmarks.lineup import (
    PEERS,
    Contender,
    built_in,
    gnu_sort,
    mrjob_word_count,
    python_command,
    script,
    streaming,
    table_script,
)
from benchmarks.outputs import same_bytes, same_lines_and_key_order, same_zstd_lines
from benchmarks.tables import Target, median_s, print_table, time_cells
from benchmarks.trials import Entry, Source, Trials


@dataclass(frozen=True)
class Race:
    name: str
    input: Source
    contenders: list[Contender]
    reference: str
    # Each is a target for unskew against the fastest of some peers.
    min_speedups: dict[tuple[str, ...], float] = field(default_factory=dict)
    max_slowdowns: dict[tuple[str, ...], float] = field(default_factory=dict)
    rounds: int = 1

    def run(self, trials: Trials) -> list[Target]:
        source = self.input.times(trials.scale)
        (reference,) = (each for each in self.contenders if each.name == self.reference)
        entries = [
            Entry(contender, source, reference)
            for contender in self.contenders
            if contender.tool in trials.peers or contender.tool not in PEERS
        ]
        results = trials.run(self.name, entries, rounds=self.rounds)
        seconds = {entry.contender.name: median_s(runs) for entry, runs in results.items()}

        rows = []
        for entry, runs in results.items():
            ratio = f"{median_s(runs) / seconds['unskew']:.2f}" if "unskew" in seconds else "-"
            rows.append([entry.contender.name, *time_cells(runs), ratio])
        print_table(f"{self.name}: {source}", ["", "seconds", "range", "over unskew"], rows)
        return self._targets(seconds)

    def _targets(self, seconds: dict[str, float]) -> list[Target]:
        def speedup(peers: tuple[str, ...]) -> float | None:
            if not seconds.keys() >= {"unskew", *peers}:
                return None
            return min(seconds[peer] for peer in peers) / seconds["unskew"]

        targets = []
        for peers, bound in self.min_speedups.items():
            quantity = f"times as fast as {_fastest_of(peers)}"
            targets.append(Target(self.name, quantity, speedup(peers), at_least=bound))
        for peers, bound in self.max_slowdowns.items():
            quantity = f"times as long as {_fastest_of(peers)}"
            ratio = speedup(peers)
            targets.append(Target(self.name, quantity, ratio and 1 / ratio, at_most=bound))
        return targets


def _fastest_of(peers: tuple[str, ...]) -> str:
    return peers[0] if len(peers) == 1 else f"the faster of {' and '.join(peers)}"


_STREAMING_SCRIPTS = ("streaming_mapper.py", "streaming_reducer.py")
# These gather each user's times in a list, and loop over the lists in Python.
_LOOPS = ("polars_lists", "duckdb_lists")
_ON_ONE_MACHINE = ("unskew", *_LOOPS, "pandas", "duckdb")
RACES = [
    Race(
        "bot",
        BotClicks(),
        [
            table_script("bot", "unskew"),
            replace(table_script("bot", "unskew", "whole"), name="unskew_whole"),
            *(
                table_script("bot", name)
                for name in ("pandas", "joblib", "joblib_sliced", "dask", "spark", "ray")
            ),
        ],
        reference="pandas",
    ),
    Race(
        "python-wordcount",
        words(256 * MB),
        [
            script("wordcount", name)
            for name in ("unskew", "unskew_fold", "multiprocessing", "spark", "dask")
        ],
        reference="multiprocessing",
        min_speedups={("multiprocessing",): 1.5, ("spark",): 5},
    ),
    Race(
        "python-index",
        words(64 * MB),
        [script("index", name) for name in ("unskew", "multiprocessing", "spark", "dask")],
        reference="multiprocessing",
        min_speedups={("multiprocessing",): 1.5, ("spark",): 5},
    ),
    Race(
        "documents",
        Documents("words", 512 * MB, 1_000_000),
        [
            script("documents", name, fingerprint=same_zstd_lines)
            for name in ("unskew", "unskew_parts", "multiprocessing")
        ],
        reference="multiprocessing",
        max_slowdowns={("multiprocessing",): 1.15},
    ),
    Race(
        "wordcount",
        words(256 * MB),
        [built_in("wordcount"), script("wordcount", "duckdb"), script("wordcount", "polars")],
        reference="duckdb",
        min_speedups={("duckdb", "polars"): 1.25},
    ),
    Race(
        "sort",
        records(GB),
        [
            built_in("sort", fingerprint=same_bytes),
            script("sort", "polars", fingerprint=same_bytes),
            script("sort", "duckdb", fingerprint=same_lines_and_key_order),
            gnu_sort(),
        ],
        reference="gnu",
        min_speedups={("duckdb", "polars"): 1.25},
    ),
    Race(
        "startup",
        ONE_LINE,
        [script("startup", "unskew"), script("startup", "duckdb")],
        reference="duckdb",
        max_slowdowns={("duckdb",): 1.5},
        rounds=7,
    ),
    Race(
        "sessions",
        Clicks(10_000_000),
        [
            table_script("sessions", name)
            for name in (*_ON_ONE_MACHINE, "daft", "daft_lists", "dask", "spark", "ray")
        ],
        reference="duckdb",
        min_speedups={_LOOPS: 1.3, ("daft", "dask"): 2, ("spark",): 10, ("ray",): 10},
    ),
    Race(
        "sessions-text",
        Clicks(10_000_000, has_text_users=True),
        [table_script("sessions", name) for name in _ON_ONE_MACHINE],
        reference="duckdb",
        min_speedups={_LOOPS: 1.3},
    ),
    Race(
        "summary",
        Clicks(10_000_000),
        [table_script("summary", name) for name in ("unskew", "pandas")],
        reference="pandas",
        min_speedups={("pandas",): 1.7},
    ),
    Race(
        "features",
        Clicks(10_000_000),
        [
            table_script("features", name)
            for name in ("unskew", "unskew_pandas", "polars", "duckdb")
        ],
        reference="duckdb",
        min_speedups={("duckdb", "polars"): 1.25},
    ),
    Race(
        "asof",
        Clicks(10_000_000, offers=1_000_000),
        [table_script("asof", name) for name in ("unskew", "polars")],
        reference="polars",
        min_speedups={("polars",): 1},
    ),
    Race(
        "aggregate",
        Clicks(10_000_000),
        [table_script("aggregate", name) for name in ("unskew", "duckdb", "polars", "spark")],
        reference="duckdb",
        max_slowdowns={("duckdb",): 2},
    ),
    Race(
        "join",
        Clicks(10_000_000, profiles=5_000_000),
        [table_script("join", name) for name in ("unskew", "duckdb", "spark")],
        reference="duckdb",
        min_speedups={("spark",): 3},
        max_slowdowns={("duckdb",): 1.5},
    ),
    *(
        Race(f"streaming-{name}", source, streaming(*commands), "gnu", {("gnu",): 1})
        for name, source, commands in [
            ("words", WordLines("words", 128 * MB, 1_000_000), ("cat", "uniq -c")),
            ("lines", words(256 * MB), ("cat", "uniq -c")),
            ("python", words(64 * MB), map(python_command, _STREAMING_SCRIPTS)),
        ]
    ),
    Race("mrjob", words(32 * MB), mrjob_word_count(), "mrjob", {("mrjob",): 5}),
]
