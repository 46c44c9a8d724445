"""A job has its caller's settings of Python and of libraries, and the next job has its own."""

import calendar
import contextlib
import csv
import locale
import sys
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import unskew
from tests.support.processes import printed_by
from unskew import from_items

RUNS_ON_RAY = True
ENGINE_WORKERS = 1


@contextlib.contextmanager
def changed(setter, value, before):
    setter(value)
    try:
        yield
    finally:
        setter(before)


@contextlib.contextmanager
def errors_but_for(message):
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", message)
        yield


def outcome(function, *arguments):
    try:
        return repr(function(*arguments))
    except Exception as error:
        return type(error).__name__


# A setting, and a function whose result it changes.
CASES = {
    "seterr": (lambda: np.errstate(over="raise"), lambda: np.float64(1e308) * 10),
    "print options": (
        lambda: np.printoptions(formatter={"float": lambda x: f"<{x}>"}),
        lambda: str(np.ones(2)),
    ),
    "pandas": (
        lambda: pd.option_context("display.precision", 2, "future.infer_string", False),
        lambda: (str(pd.Series([1 / 3])), pd.Series(["a"]).dtype),
    ),
    "warnings": (
        lambda: errors_but_for("harmless"),
        lambda: [outcome(warnings.warn, text) for text in ("harmless", "grave")],
    ),
    "a library's warning": (
        lambda: warnings.catch_warnings(action="error", category=pd.errors.ParserWarning),
        lambda: [outcome(warnings.warn, "", kind) for kind in (pd.errors.ParserWarning, Warning)],
    ),
    "csv": (
        lambda: changed(csv.field_size_limit, 2, csv.field_size_limit()),
        lambda: list(csv.reader(["abc"])),
    ),
    "calendar": (
        lambda: changed(calendar.setfirstweekday, 6, 0),
        lambda: calendar.monthcalendar(2024, 1),
    ),
    "digits": (
        lambda: changed(sys.set_int_max_str_digits, 0, sys.get_int_max_str_digits()),
        lambda: len(str(10**5000)),
    ),
    "locale": (
        lambda: changed(lambda name: locale.setlocale(locale.LC_TIME, name), "C.UTF-8", "C"),
        lambda: locale.setlocale(locale.LC_TIME),
    ),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", CASES)
def test_a_setting_reaches_its_job_and_no_other(engine, case):
    setting, function = CASES[case]
    outcomes, usual = from_items([0]).map(lambda _: outcome(function)), outcome(function)
    with setting():
        assert outcomes.collect() == [outcome(function)] != [usual]
    assert outcomes.collect() == [usual]


def test_the_scripts_setting_beats_that_of_a_module_that_a_worker_imports_late(engine, project):
    def modes(_):
        import strict

        return strict.numpy.geterr()

    with np.errstate():
        project.load(strict="import numpy\nnumpy.seterr(all='raise')")
        np.seterr(divide="ignore")
        assert from_items([0]).map(modes).collect() == [np.geterr()]


def test_a_worker_loads_no_library_for_its_settings(tmp_path):
    source = """
        import sys, warnings, numpy, pandas, unskew

        def look(_):
            before = [name for name in ("numpy", "pandas") if name in sys.modules]
            import noisy, numpy, pandas
            return before, numpy.geterr()["under"], pandas.options.display.precision

        open("noisy.py", "w").write("import warnings; warnings.warn('old')")
        numpy.seterr(under="raise")
        pandas.options.display.precision = 2
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("error", pandas.errors.ParserWarning)
        with unskew.Engine(workers=1):
            print(*unskew.from_items([0]).map(look).collect())
    """
    assert printed_by(tmp_path, source) == "([], 'raise', 2)\n"


def test_strict_settings_leave_the_engines_own_work_alone(engine):
    numbers = [1e308, 1e308, 1e-320, float("inf"), -float("inf"), float("nan"), 0.5, None] * 8
    table = unskew.from_arrow(
        pa.table({"k": [n % 3 for n in range(64)], "x": numbers, "n": [1, None] * 32})
    )
    narrow = pa.schema({"x": pa.float32()})
    jobs = [
        table.aggregate("k", total=("x", "sum"), mean=("x", "mean"), most=("x", "max")),
        table.sort("x"),
        table.map_groups("k", lambda g: g.assign(n=g["x"]), format="pandas", order_by="x"),
        table.map_groups("x", lambda g: g.head(1), format="pandas", merge=lambda g: g.head(1)),
        table.select("x").map_batches(lambda b: {"x": b["x"], "n": b["x"]}, format="numpy"),
        table.map_batches(lambda b: {"x": np.full(len(b), 1e-320)}, schema=narrow),
    ]
    usual = [repr(job.collect()) for job in jobs]
    with np.errstate(all="raise"), warnings.catch_warnings(action="error"):
        assert [repr(job.collect()) for job in jobs] == usual
