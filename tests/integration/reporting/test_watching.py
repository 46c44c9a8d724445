"""Logs, warnings and the status of a job reach its caller, from any kind of engine."""

import io
import logging
import re
import subprocess
import sys
import warnings

import nbformat
import numpy as np
import pyarrow as pa
import pytest
from nbclient import NotebookClient

import unskew
from tests.support.failing import calls_so_far, misbehave
from tests.support.processes import wait_until

RUNS_ON_RAY = True


class Stale(DeprecationWarning):
    pass


def chatty(n):
    logging.getLogger("app.fit").debug("detail")
    logging.getLogger("app.fit").info("fitting %s", n, extra={"shape": (n, 2)})
    warnings.warn("old column", Stale, stacklevel=1)
    try:
        return 1 / n
    except ZeroDivisionError:
        logging.getLogger("app").exception("no rows")


def check_logs_and_warnings(engine, caplog):
    caplog.set_level(logging.INFO, "app")
    for _ in range(2):  # warm workers too
        caplog.clear()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("default")
            unskew.from_items(range(50)).map(chatty).collect(engine=engine, split_size=20)
        assert [(each.category, str(each.message)) for each in caught] == [(Stale, "old column")]
        fits = [record for record in caplog.records if record.name == "app.fit"]
        assert sorted((each.shape, each.message, each.funcName) for each in fits) == [
            ((n, 2), f"fitting {n}", "chatty") for n in range(50)
        ]
        assert "ZeroDivisionError" in caplog.text and "return 1 / n" in caplog.text
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("ignore", module=__name__)
        unskew.from_items([1]).map(chatty).collect(engine=engine)
    assert not caught


def check_status(engine, tmp_path):
    def fit(group):
        unskew.increment("fits")
        wait_until(lambda: group["k"][0] != 7 or (tmp_path / "go").exists())

    rows = unskew.from_arrow(pa.table({"k": np.arange(100) % 20}))
    job = rows.map_batches(lambda batch: unskew.increment("rows", len(batch)) or batch)
    run = job.map_groups("k", fit, format="numpy").write_csv(
        tmp_path / "out", wait=False, engine=engine
    )

    def is_held_up():
        """Another call may be slow for a while too, as its worker starts."""
        status = run.status()
        slow = [call["key"] for call in status["running"] if call["seconds"] > 0.5]
        return slow == [{"k": 7}] and status["done"] > 0.3

    wait_until(is_held_up)
    status = run.status()
    assert (status["phase"], status["counters"]["rows"]) == ("reduce", 100)
    assert 0.3 < status["done"] < 1 and status["running"][0]["key"] == {"k": 7}
    (tmp_path / "go").touch()
    counters = {"fits": 20, "rows": 100}
    assert run.wait().status() == {
        "phase": "finished",
        "done": 1,
        "counters": counters,
        "running": [],
    }


def test_logs_and_warnings_reach_the_callers_handlers_and_filters(engine, caplog):
    check_logs_and_warnings(engine, caplog)


def test_the_status_names_the_call_that_holds_a_job_up(engine, tmp_path):
    check_status(engine, tmp_path)


def test_a_server_passes_all_that_on(server, caplog, tmp_path):
    with unskew.Engine(address=server.address) as engine:
        check_logs_and_warnings(engine, caplog)
        check_status(engine, tmp_path)
        with pytest.raises(unskew.UserCodeError) as raised:
            pairs = unskew.from_items([(("a", 1), 0)])
            pairs.reduce_groups(lambda *_: 1 / 0).collect()
        error = raised.value
        assert error.key == ("a", 1) and type(error.__cause__) is ZeroDivisionError and error.report


def test_the_oldest_of_the_calls_in_flight_is_named(engine, tmp_path):
    def fetch(n):
        wait_until(lambda: n != 3 or (tmp_path / "go").exists())

    run = (
        unskew.from_items(range(99))
        .map(fetch, concurrency=8)
        .write_text(tmp_path / "o", wait=False)
    )
    wait_until(lambda: [call["place"] for call in run.status()["running"]] == ["item 3, 3"])
    run.cancel()
    assert run.status()["phase"] == "cancelled"


def test_the_engines_logger_tells_of_phases_retries_and_lost_workers(engine, caplog, tmp_path):
    caplog.set_level(logging.INFO, "unskew")
    fates = {1: "crash", 2: "raise"}
    job = unskew.from_items([0]).map(lambda _: misbehave(fates.get(calls_so_far(tmp_path, "all"))))
    job.collect(retries=1, name="nightly")
    said = [(record.levelname, record.message) for record in caplog.records]
    assert [level for level, _ in said] == ["INFO", "WARNING", "INFO", "INFO"]
    assert said[0][1] == "nightly: the map phase begins, with 1 task"
    assert "status 3" in said[1][1] and "again" in said[2][1] and "took" in said[3][1]


def test_a_handler_that_a_module_adds_gets_each_record_once(tmp_path):
    (tmp_path / "noisy.py").write_text("""import logging
log = logging.getLogger("noisy")
log.addHandler(logging.FileHandler("noisy.log"))
log.propagate = False
def work(n):
    log.warning("once")
    logging.basicConfig(filename="worker.log")
    logging.warning("own")
""")
    script = "import noisy, unskew; unskew.from_items([1]).map(noisy.work).collect()"
    ended = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert (tmp_path / "noisy.log").read_text() == "once\n" and ended.stderr == b""
    assert (tmp_path / "worker.log").read_text() == "WARNING:root:own\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can reset a process's peak")
def test_the_report_has_each_workers_peak_memory_in_that_job(tmp_path):
    def peak(size):
        job = unskew.from_items([size]).map(lambda size: len(b"x" * size))
        report = job.write_text(tmp_path / str(size)).report
        [worker] = report.to_dict()["workers"]
        assert f"peak memory of a worker: {worker['peak_memory'] >> 20} MB" in str(report)
        return worker["peak_memory"] >> 20

    with unskew.Engine(workers=1):
        assert 190 < peak(200 << 20) - peak(1) < 210


def test_the_bars_make_way_for_a_log_record(engine, monkeypatch, tmp_path):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

        def write(self, text):
            if re.search(r"item 0, '\[red]' has run for \d+ s", text):
                (tmp_path / "shown").touch()
            return super().write(text)

    def slow(_):
        wait_until((tmp_path / "shown").exists)
        logging.getLogger("app").warning("halfway")

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    monkeypatch.setattr(logging.getLogger("app"), "handlers", [logging.StreamHandler(terminal)])
    unskew.from_items(["[red]"]).map(slow).collect()
    before, _ = terminal.getvalue().split("halfway\n")
    assert "item 0, '[red]' has run for" in before and before.endswith("\x1b[2K")


CELLS = [
    """import os, time, unskew
deadline_s = time.time() + 60
def fit(key, values):
    while key == "<JFK>" and not os.path.exists("shown") and time.time() < deadline_s:
        time.sleep(0.01)
    yield key, 1 / next(values)
flights = unskew.from_items([("<JFK>", 1), ("LGA", 2)])""",
    "flights.reduce_groups(fit).collect()",
    'unskew.from_items([("EWR", 0)]).reduce_groups(fit).collect()',
]


def test_a_notebook_shows_progress_and_the_source_of_a_failed_function(tmp_path):
    shown = []

    class Watching(NotebookClient):
        def process_message(self, message, *others):
            html = message["content"].get("data", {}).get("text/html", "")
            if "the key &#x27;&lt;JFK&gt;&#x27; has run for" in html and "1 task left" in html:
                shown.append(html)
                (tmp_path / "shown").touch()
            return super().process_message(message, *others)

    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    Watching(book, allow_errors=True, resources={"metadata": {"path": tmp_path}}).execute()
    assert shown and "100% done" not in shown[0]
    assert [output["data"].get("text/html") for output in book.cells[1].outputs] == ["", None]
    assert "yield key, 1 / next(values)" in book.cells[2].outputs[-1]["evalue"]
