"""`resume=True` after the driver is killed."""

import json
import signal

import pyarrow as pa
import pytest
from pyarrow import parquet

from tests.support.processes import names_in, python_process, run_python, wait_until, write_script
from unskew.shuffle.spools import Spool

KEYS = 200
DRIVER = """
import os, sys, time, unskew

class Scale:
    factor = 2
    SKIPPED = {"a", "b", "c", None}

def total(group):
    with open("calls", "a") as file:
        file.write(".")
    if os.path.exists("hold") and os.path.getsize("calls") > 120:
        time.sleep(100)
    return {"n": Scale.factor * group["n"].sum()}

with unskew.Engine(workers=int(sys.argv[1]), address=sys.argv[2] if sys.argv[2:] else None):
    data = unskew.read_parquet("in.parquet").map_groups("k", total, format="numpy")
    data.write_parquet("out", resume=True)
"""


def kept_rows(folder):
    *lines, _ = (folder / ".unskew-resume-out/journal.jsonl").read_text().split("\n")
    written = (each for line in lines for each in json.loads(line).get("written", ()))
    return sum(Spool("", *each["spool"]).length for each in written)


def kill_in_mid_job(folder, *arguments):
    """The workers stand still from the 121st call on, so the job cannot end before the kill."""
    parquet.write_table(pa.table({"k": range(KEYS), "n": range(KEYS)}), folder / "in.parquet")
    calls, hold = folder / "calls", folder / "hold"
    hold.touch()
    with python_process(folder, write_script(folder, DRIVER), *arguments) as driver:
        wait_until(lambda: calls.exists() and calls.stat().st_size > 120)
        wait_until(lambda: kept_rows(folder) >= 90)  # the journal lags behind the workers
        driver.send_signal(signal.SIGKILL)
    hold.unlink()


def check_resumed(folder, *arguments):
    moved = run_python(folder, write_script(folder, "# a comment\n\n" + DRIVER), *arguments)
    assert moved.returncode == 0, moved.stderr
    got = parquet.read_table(folder / "out").sort_by("k")
    assert got["n"].to_pylist() == list(range(0, 2 * KEYS, 2))
    assert (folder / "calls").stat().st_size < KEYS + 40
    assert not [name for name in names_in(folder) if name.startswith(".")]


@pytest.mark.stress
def test_a_driver_that_was_killed_on_ray_is_resumed_there(shared_ray, tmp_path):
    shared_ray.cluster.restore()
    shared_ray.cluster.wait_for_cores(3)
    kill_in_mid_job(tmp_path, 3, shared_ray.cluster.address)
    shared_ray.cluster.wait_for_cores(3)
    check_resumed(tmp_path, 2, shared_ray.cluster.address)


def test_a_killed_driver_is_resumed_on_another_number_of_workers(tmp_path):
    kill_in_mid_job(tmp_path, 2)
    [journal] = tmp_path.glob(".unskew-resume-out/journal.jsonl")
    assert json.loads(journal.read_text().splitlines()[0])["version"] == 2
    with open(journal, "a") as file:
        file.write('{"pour": 0, "un')

    changed = run_python(tmp_path, write_script(tmp_path, DRIVER.replace("= 2", "= 3")), 2)
    assert "its code changed: function 1 (total)" in changed.stderr
    check_resumed(tmp_path, 3)
