"""A job sees the user's modules and the decimal context as they were when it was submitted."""

import decimal
import importlib
import os
import signal
import sys
from decimal import Decimal

import pytest

import unskew
from tests.support.processes import Gate, output_of, printed_by
from unskew import from_items

RUNS_ON_RAY = True


def test_a_job_has_the_values_that_the_caller_set(engine, project):
    settings = project.load(
        settings="""
        import dataclasses, datetime, enum, pathlib, re, threading

        class Mode(enum.Enum):
            SLOW, FAST = 1, 2

        @dataclasses.dataclass
        class Options:
            size: int = 1

        class Service:
            LIMIT = 1
            def __init__(self):
                self.lock, self.host = threading.Lock(), "file"

        RATE, MODE, DAY, PATTERN, CLEAN = 1, Mode.SLOW, None, re.compile("a"), str.lower
        TABLE, WORDS, HOME = {"a": 1}, {"a"}, pathlib.Path("file")
        SMALL, LARGE = Options(), Options(9)
        ACTIVE, service, lookup = SMALL, Service(), TABLE.get

        def view(_, table=TABLE):
            return (
                (RATE, MODE is Mode.FAST, DAY, PATTERN.pattern, CLEAN("aB"), HOME),
                globals().get("NEW"),
                (TABLE, table is TABLE, lookup("b"), WORDS, Service.LIMIT, service.host),
                (SMALL.size, LARGE.size, ACTIVE is LARGE),
            )
        """
    )
    views = from_items([0]).map(settings.view)
    as_in_the_file = settings.view(0)
    assert views.collect() == [as_in_the_file]
    settings.RATE, settings.MODE, settings.CLEAN = Decimal(3), settings.Mode.FAST, str.upper
    settings.DAY, settings.PATTERN = settings.datetime.date(2024, 1, 2), settings.re.compile("b")
    settings.HOME, settings.NEW = settings.pathlib.Path("script"), [1, (2, None)]
    settings.TABLE["b"] = 2
    settings.WORDS.add("b")
    settings.Service.LIMIT, settings.service.host = 5, "script"
    settings.ACTIVE, settings.LARGE.size = settings.LARGE, 10
    assert views.collect() == [settings.view(0)] != [as_in_the_file]
    del settings.NEW
    importlib.reload(settings)
    settings.RATE = 4
    assert from_items([0]).map(settings.view).collect() == [settings.view(0)]


def test_jobs_that_take_turns_keep_their_own_values(engine, project, tmp_path):
    project.write(derived="import settings\nDOUBLE = 2 * settings.RATE")
    settings = project.load(
        settings="""
        import functools
        RATE, SEEN = 0, []

        def plain(n):
            return RATE

        @functools.cache
        def cached(n):
            return RATE

        def late(n):
            import derived
            return derived.DOUBLE // 2

        def noting(n):
            SEEN.append(RATE)
            return SEEN[0]
        """
    )
    for name in "plain", "cached", "late", "noting":
        rates, runs = from_items([0] * 24).map(getattr(settings, name)).distinct(), {}
        for rate in 1, 2:
            settings.RATE = rate
            runs[rate] = rates.write_text(tmp_path / f"{name}{rate}", wait=False, split_size=16)
        settings.RATE = 9
        for rate, run in runs.items():
            run.wait()
            assert output_of(tmp_path / f"{name}{rate}") == b"%d\n" % rate, name


def test_a_module_that_a_function_imports_has_the_callers_values(engine, project):
    registry = project.load(registry="NAMES = []\nRATE = 1")
    plugin = project.load(plugin="import registry\nregistry.NAMES.append('plugin')\nSIZE = 1")
    registry.RATE, plugin.SIZE = 2, 3

    def view(_):
        import plugin

        return registry.NAMES, registry.RATE, plugin.SIZE

    assert from_items([0]).map(view).collect() == [(["plugin"], 2, 3)]


def test_what_belongs_to_one_process_stays_behind(engine, project):
    helper = project.load(
        helper="""
        import os, pathlib, threading
        DATA = pathlib.Path(__file__).parent / "helper.py"
        descriptor = os.open(__file__, os.O_RDONLY)
        is_ready, lock = False, None

        def use(_):
            global is_ready, lock
            if not is_ready:
                is_ready, lock = True, threading.Lock()
            with lock:
                return os.pread(descriptor, 7, 0), str(DATA) == __file__
        """
    )
    try:
        assert from_items([0]).map(helper.use).collect() == [helper.use(0)]
        assert from_items([0]).map(helper.use).collect() == [helper.use(0)]
    finally:
        os.close(helper.descriptor)


def test_a_job_has_its_callers_decimal_context(engine, project):
    helper = project.load(helper="import decimal\ndecimal.getcontext().prec = 28")

    def third(n):
        importlib.import_module("helper")
        return str(Decimal(n) / 3)

    thirds = from_items([2]).map(third)
    with decimal.localcontext(prec=4, rounding=decimal.ROUND_DOWN):
        assert thirds.collect() == ["0.6666"]
    assert thirds.map(lambda text: helper and text).collect() == [third(2)]


@pytest.mark.parametrize("how", ["by the caller", "in a function", "by a computed name"])
def test_a_module_saved_in_mid_job_does_not_reach_a_new_worker(engine, project, tmp_path, how):
    gate = Gate(tmp_path)
    project.write(**{"tools/__init__": "", "tools/words": "def word(): return 'old'"})
    project.write(helper="from tools import (\n    words,\n)\ntag = lambda: words.word()")

    def statement():
        import helper

        return helper.tag()

    tag, name = statement, "helper"
    if how == "by the caller":
        tag = importlib.import_module(name).tag
    elif how == "by a computed name":
        tag = lambda: importlib.import_module(name).tag()  # noqa: E731
    tags = from_items([0]).map(gate).map(lambda _: tag())
    run = tags.write_text(tmp_path / "out", wait=False)
    gate.wait_for()
    project.write(**{"tools/words": "def word(): return 'new'"})
    (project.folder / "helper.py").unlink()
    os.kill(gate.pids()[0], signal.SIGKILL)
    gate.open()
    assert run.report.to_dict()["retries"] == 1
    assert output_of(tmp_path / "out") == b"old\n"


@pytest.mark.embedded_only
def test_a_saved_module_that_no_import_statement_names_is_refused(engine, project, tmp_path):
    gate = Gate(tmp_path)
    project.write(**{"unnamed/__init__": "WORD = 'old'"})
    words = from_items(["unnamed"]).map(gate).map(lambda name: exec(f"import {name}"))
    run = words.write_text(tmp_path / "out", wait=False)
    gate.wait_for()
    project.write(**{"unnamed/__init__": "WORD = 'new'"})
    gate.open()
    with pytest.raises(unskew.ConfigError, match="'unnamed' was saved after the job began"):
        run.wait()
    assert words.collect() == [None]


def test_an_edit_counts_once_the_caller_has_reloaded_the_module(engine, project, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    source = """
        import functools
        WORD = "{0}"
        class Tagger:
            @staticmethod
            @functools.cache
            def word(): return "{0}"
        def tag(_): return WORD, Tagger.word(), "{0}"
    """
    helper = project.load(helper=source.format("old"))
    project.write(helper=source.format("new"))
    assert from_items([0]).map(helper.tag).collect() == [("old",) * 3]
    importlib.reload(helper)
    assert from_items([0]).map(helper.tag).collect() == [("new",) * 3]


def test_an_edit_counts_once_ipythons_autoreload_has_patched_it_in(tmp_path):
    source = r"""
        import os, pathlib
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance(ipython_dir=".")
        shell.run_cell("import unskew; engine = unskew.Engine(workers=1)")
        shell.run_cell("%load_ext autoreload\n%autoreload 2")
        module = "class C:\n def m(self): return {}\ndef f(_): return C().m() + {}\n"
        edits = [
            ("f", module.format(1, 10)),
            ("f", module.format(1, 20)),
            ("f", module.format(2, 20)),
            ("added", module.format(2, 20) + "def added(_): return -f(_)"),
        ]
        for second, (name, text) in enumerate(edits, 1):
            pathlib.Path("helper.py").write_text(text)
            os.utime("helper.py", (second, second))
            job = f"unskew.from_items([0]).map(helper.{name}).collect(engine=engine)"
            shell.run_cell(f"import helper; print(helper.{name}(0), *{job})").raise_error()
    """
    assert printed_by(tmp_path, source).splitlines() == ["11 11", "21 21", "22 22", "-22 -22"]


def test_a_modules_objects_stay_the_same_objects_inside_its_containers(engine, project):
    helper = project.load(
        helper="""
        class Unit:
            def __init__(self, name):
                self.name = name

        UNITS = [Unit(name) for name in "abcdefghijkl"]
        METRE, KNOWN = UNITS[0], set(UNITS)
        FACTORS = {METRE: 1}
        OPTIONS = {"words": set("abcdefghijkl"), "unit": METRE, "rate": 1}

        def view(_):
            unit = OPTIONS["unit"]
            return METRE in KNOWN, unit is METRE, FACTORS.get(unit), OPTIONS["rate"], len(KNOWN)
        """
    )
    views = from_items([0]).map(helper.view)
    assert views.collect() == [(True, True, 1, 1, 12)]
    helper.OPTIONS["rate"], helper.FACTORS[helper.METRE] = 2, 3
    helper.KNOWN.add(helper.Unit("a"))
    assert views.collect() == [(True, True, 3, 2, 13)]


def test_closures_share_their_variables(engine):
    def scorer():
        weight = 0

        def load():
            nonlocal weight
            weight = 10

        def score(number):
            if not weight:
                load()
            return number * weight

        return score

    assert unskew.from_items([1, 2]).map(scorer()).collect() == [10, 20]
