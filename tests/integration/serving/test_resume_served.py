"""`resume` through `unskew serve`, with a script as users write one."""

import signal

import pytest

from tests.support.processes import output_of, python_process, run_python, wait_until, write_script

ROWS = 400
DRIVER = f"""
import collections, os, random, sys, time, unskew
from os import environ

Row = collections.namedtuple("Row", "n rate")

def slowly(row):
    with open("calls", "a") as file:
        file.write(".")
    time.sleep(0 if os.path.exists("killed") else 0.01)
    while row.n == {ROWS - 1} and not os.path.exists("killed"):  # so the job cannot end first
        time.sleep(0.01)
    return row

rows = unskew.from_items(range({ROWS})).map(lambda n: Row(n, environ["RATE"]))
key = (lambda _: random.random()) if sys.argv[2] == "random" else (lambda row: row.n)
with unskew.Engine(address=sys.argv[1]):
    rows.sort(key).cache().sort(lambda row: row.n).map(slowly).write_text("out", resume=True)
"""


@pytest.mark.parametrize("order", ["random", "fixed"])
def test_a_killed_client_is_resumed_without_mixing(server, order, tmp_path, monkeypatch):
    command, calls = (write_script(tmp_path, DRIVER), server.address, order), tmp_path / "calls"
    monkeypatch.setenv("RATE", "1")
    with python_process(tmp_path, *command) as client:
        wait_until(lambda: calls.exists() and calls.stat().st_size > ROWS / 2)
        client.send_signal(signal.SIGKILL)
    wait_until(lambda: not server.rows())
    (tmp_path / "killed").touch()
    calls.write_text("")

    monkeypatch.setenv("RATE", "2")
    assert "the environment variable 'RATE' changed" in run_python(tmp_path, *command).stderr
    monkeypatch.setenv("RATE", "1")
    monkeypatch.setenv("UNREAD", "1")
    resumed = run_python(tmp_path, *command)
    assert resumed.returncode == 0, resumed.stderr
    assert output_of(tmp_path / "out").decode().splitlines() == [f"{n}\t1" for n in range(ROWS)]
    starts_afresh = "starts afresh from its sort" in resumed.stderr
    assert starts_afresh == (calls.stat().st_size == ROWS) == (order == "random")
