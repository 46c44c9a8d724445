"""Runs whole jobs on an installed unskew, and compares each with pandas or plain Python.

Usage: python jobs.py    (`make dist` and cibuildwheel run it on each wheel)

It needs the `pandas` extra, and nothing else of this repository.
"""

import importlib
import subprocess
import sys
import sysconfig
import tempfile
from collections import Counter
from importlib.metadata import files
from pathlib import Path

import numpy as np
import pandas as pd

import unskew


def load_every_kernel():
    kernels = [file for file in files("unskew") if file.suffix == ".so"]
    assert kernels, "unskew was not installed from a wheel"
    for kernel in kernels:
        module = importlib.import_module(str(kernel).split(".")[0].replace("/", "."))
        assert Path(module.__file__).samefile(kernel.locate()), module


def features(clicks):
    return clicks.assign(step=clicks["x"].diff(), smooth=clicks["x"].rolling(7).mean())


def divide_a_hot_key(folder):
    chance, count = np.random.default_rng(0), 60_000
    users = np.where(chance.random(count) < 0.8, -1, chance.integers(50, size=count))
    clicks = pd.DataFrame({"user": users, "ts": chance.permutation(count)})
    clicks["x"] = chance.random(count)
    clicks.to_parquet(folder / "clicks.parquet")
    job = unskew.read_parquet(folder / "clicks.parquet").map_groups(
        "user", features, order_by="ts", lookback=6, format="pandas"
    )
    job.write_parquet(folder / "features")
    got = pd.read_parquet(folder / "features").sort_values("ts", ignore_index=True)
    expected = pd.concat(features(group) for _, group in clicks.sort_values("ts").groupby("user"))
    pd.testing.assert_frame_equal(got, expected.sort_values("ts", ignore_index=True))


def command(folder, line):
    program = Path(sysconfig.get_path("scripts"), "unskew")
    run = subprocess.run([program, *line.split()], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def count_words(folder):
    command(folder, "generate words -o words.txt --size 2MB")
    command(folder, "wordcount words.txt -o totals")
    parts = sorted((folder / "totals").glob("part-*"))
    got = [line.split("\t") for part in parts for line in part.read_text().splitlines()]
    expected = Counter((folder / "words.txt").read_text().split())
    assert sorted((word, int(count)) for word, count in got) == sorted(expected.items()) != []


def write_a_page(folder):
    command(folder, "report features -o page.html")
    page = (folder / "page.html").read_text(encoding="utf-8")
    assert "<style" in page and "<svg" in page


if __name__ == "__main__":
    load_every_kernel()
    with tempfile.TemporaryDirectory() as name:
        for step in divide_a_hot_key, count_words, write_a_page:
            step(Path(name))
    print(f"The jobs gave the right answers on Python {sys.version.split()[0]}.")
