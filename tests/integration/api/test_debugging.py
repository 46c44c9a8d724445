"""`Engine(workers=0)`, and what an error tells."""

import cProfile
import operator
import pstats
import subprocess
import sys
import threading
import traceback
from unittest import mock

import numpy as np
import psutil
import pyarrow as pa
import pytest

import unskew
from tests.support.failing import misbehave, rejects_in
from tests.support.processes import names_in
from unskew import ConfigError, UserCodeError

RUNS_ON_RAY = True


@pytest.fixture
def inline():
    with unskew.Engine(workers=0) as engine:
        yield engine


def rate(_):
    return 1


def table(rows=50_000):
    numbers = np.arange(rows)
    return unskew.from_arrow(pa.table({"k": np.where(numbers % 3, 0, numbers % 7), "n": numbers}))


JOBS = {
    "fold": lambda: (
        unskew.from_items(range(999)).map(lambda n: (n % 9, n)).reduce_by_key(operator.add)
    ),
    "lookback": lambda: table().map_groups(
        "k",
        lambda g: g.assign(d=g["n"].diff().fillna(0)),
        order_by="n",
        lookback=1,
        format="pandas",
    ),
    "window": lambda: table().window("k", order_by="n", total=("n", "cumsum")).limit(50),
    "join": lambda: table(99).join(table().aggregate("k", m=("n", "median")), "k").sort("n"),
}


@pytest.mark.embedded_only
@pytest.mark.parametrize("build", JOBS.values(), ids=JOBS)
def test_no_workers_give_what_workers_do(engine, build):
    expected = build().collect()
    with unskew.Engine(workers=0, memory="2MB", checkpoint_s=0.01):
        assert build().collect() == expected


def test_functions_run_in_the_callers_thread_where_mocks_and_profilers_see_them(tmp_path):
    seen, children = [], set(psutil.Process().children())
    job = unskew.from_items([1, 2]).map(lambda n: seen.append(threading.get_ident()) or rate(n))
    with unskew.Engine(workers=0), mock.patch(f"{__name__}.rate", return_value=7) as patched:
        assert job.collect() == [7, 7] and patched.call_count == 2
        with cProfile.Profile() as profile:
            run = job.write_text(tmp_path / "out", wait=False)
        assert set(psutil.Process().children()) <= children
    assert run.status()["phase"] == "finished" and set(seen) == {threading.get_ident()}
    assert any(
        name == "<lambda>" and file == __file__ for file, _, name in pstats.Stats(profile).stats
    )


def test_the_callers_own_classes_are_left_as_they_are(inline):
    closed = []

    class Value:
        def close(self):
            closed.append(self)

    class Maker(Value):
        def __call__(self, n):
            return n, Value()

    method = Value.close
    job = unskew.from_items([1]).map(Maker).reduce_groups(lambda _, values: values)
    assert [type(value) for value in job.collect()] == [Value] and Value.close is method
    assert [type(each) for each in closed] == [Maker]


def test_coroutines_run_in_the_callers_thread_too(inline):
    fetch = mock.AsyncMock(side_effect=lambda _: threading.get_ident())
    assert unskew.from_items([1]).map(fetch).collect() == [threading.get_ident()]


def test_a_cause_has_its_frames(inline):
    def fit(group):
        rows = len(group)
        return 1 / (rows - rows)

    with pytest.raises(UserCodeError) as raised:
        table().map_groups("k", fit).collect()
    *_, (frame, _) = traceback.walk_tb(raised.value.__cause__.__traceback__)
    assert frame.f_code is fit.__code__ and frame.f_locals["rows"]


def test_rejects_work_and_a_timeout_says_that_it_does_not(inline, tmp_path, caplog):
    job = unskew.from_items(range(20)).map(lambda n: 1 // n, concurrency=4)
    assert len(job.collect(rejects=tmp_path / "bad", timeout=1)) == 19
    assert len(rejects_in(tmp_path / "bad")) == 1 and "`timeout` has no effect" in caplog.text


def test_an_interrupt_cancels_the_job_and_the_engine_goes_on(inline, tmp_path):
    def interrupted(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        unskew.from_items([1]).map(interrupted).write_text(tmp_path / "out")
    with pytest.raises(ConfigError, match="inside a function"):
        unskew.from_items([1]).map(lambda n: unskew.from_items([n]).collect()).collect()
    assert names_in(tmp_path) == [] and unskew.from_items([1]).collect() == [1]


@pytest.mark.parametrize(
    ("workers", "said"), [(0, "(Pdb) 42\n(Pdb) [21]"), (1, "Engine(workers=0)")]
)
def test_a_breakpoint_opens_the_debugger_or_says_how_to(workers, said):
    script = f"""import unskew
def stop(n):
    breakpoint()
    return n
with unskew.Engine(workers={workers}):
    print(unskew.from_items([21]).map(stop).collect())"""
    run = {"input": "p n * 2\nc\n", "capture_output": True, "text": True}
    ended = subprocess.run([sys.executable, "-c", script], **run)
    assert said in ended.stdout + ended.stderr


@pytest.mark.parametrize("address", ["ray", "some.sock"])
def test_only_this_machine_can_do_without_workers(address):
    with pytest.raises(ConfigError, match="workers"):
        unskew.Engine(workers=0, address=address)


class Refusal(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


def test_an_error_has_its_key_cause_and_report(engine):
    def fit(group):
        unskew.increment("calls")
        if group["k"][0] == 3:
            raise Refusal(404, "no rows")

    with pytest.raises(UserCodeError) as raised:
        table().map_groups("k", fit, format="numpy").collect(name="fits")
    error = raised.value
    assert (error.key, error.path, error.line) == ({"k": 3}, None, None)
    assert (type(error.__cause__), error.__cause__.code) == (Refusal, 404)
    assert str(error.__cause__) == "404: no rows"
    assert str(error.report).startswith("fits: 0 records") and error.report._repr_html_()
    assert "failed" in [event["kind"] for event in error.report.to_dict()["timeline"]["events"]]


@pytest.mark.parametrize("how", ["raise", "hang", "crash"])
def test_an_error_has_its_path_and_line(engine, how, tmp_path):
    (tmp_path / "in").write_text("a\nb\nc\n")
    with pytest.raises(unskew.Error) as raised:
        unskew.read_text(tmp_path / "in").map(lambda s: misbehave(s == "b" and how)).collect(
            timeout=1 if how == "hang" else 60
        )
    assert (raised.value.path, raised.value.line) == (str(tmp_path / "in"), 2)
    assert isinstance(raised.value.__cause__, ValueError) == (how == "raise")


def test_a_cause_that_cannot_be_rebuilt_is_left_out(engine):
    def fail(key, values):
        raise ValueError(threading.Lock())

    with pytest.raises(UserCodeError, match="ValueError") as raised:
        unskew.from_items([(("a", 1), 1)]).reduce_groups(fail).collect()
    assert (raised.value.key, raised.value.__cause__) == (("a", 1), None)
    assert (ConfigError().key, ConfigError().report) == (None, None)
