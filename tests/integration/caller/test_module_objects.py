"""The values of the user's modules that are not plain: frames, models, clients and large tables."""

import os
import sqlite3
import time

import numpy as np
import pandas as pd
import pytest

import unskew
from tests.support.processes import output_of, printed_by, wait_until
from unskew import from_items

RUNS_ON_RAY = True
ENGINE_WORKERS = 1

SETTINGS = """
    import argparse, functools, sqlite3, threading
    import numpy as np, pandas as pd

    class Model:
        def __init__(self, bias):
            self.lock, self.bias, self.weights = threading.Lock(), bias, np.zeros(200_000)
        def fit(self):
            self.weights[5], self.is_fitted = 1, True
        def predict(self):
            with self.lock:
                return self.bias + self.weights.sum(), hasattr(self, "is_fitted")

    class Other(Model):
        def predict(self):
            return "other"

    class Slotted(Model):
        __slots__ = ("extra",)

    class Client:
        def __init__(self):
            self.db, self.is_open, self.rate = None, False, 1
        def use(self):
            if not self.is_open:
                self.db, self.is_open = sqlite3.connect(":memory:"), True
            return self.db.total_changes + self.rate
        def __getattr__(self, name):
            return getattr(self.db, name)

    def using(value):
        def decorate(function):
            return functools.wraps(function)(lambda: function(value))
        return decorate

    def connect():
        global POOL
        POOL["db"] = POOL["db"] or sqlite3.connect(":memory:")
        return POOL["db"].execute("select 1").fetchall()

    T, A = pd.DataFrame({"text": ["a", "b"]}), np.zeros(200_000)
    D = dict.fromkeys(map(str, range(100_000)), 1000.5)
    MODEL = DEFAULT = Model(1)
    FITTED, SLOTTED, predict = Model(2), Slotted(3), MODEL.predict
    FITTED.fit()
    SLOTTED.extra = 1
    SERIES, TEXT = pd.Series([0.0] * 40), "a" * 2_000_000
    HOOKS, RATE = {"f": lambda: RATE}, 1
    MIXED, POOL = {"db": sqlite3.connect(":memory:"), "rate": 1}, {"db": None, "rate": 1}
    ROWS = [[n, str(n)] for n in range(100_000)]
    FIRST = ROWS[0]
    CLIENTS = [Client()]
    OPTIONS = argparse.Namespace(frame=T.copy())

    @using(A)
    def decorated(array): return array.sum()
    def defaulted(array=A): return array.sum()
"""

# What the script does, and what a function then reads.
CHANGES = {
    "cfg.T = pd.DataFrame({'text': ['c', 'd']})": "list(cfg.T.text)",
    "cfg.SERIES[1] = 1e-9": "cfg.SERIES.sum()",
    "cfg.A[5] = 3": "cfg.A[5], cfg.decorated(), cfg.defaulted()",
    "cfg.A = cfg.A + 1": "cfg.A[5], cfg.decorated(), cfg.defaulted()",
    "cfg.D = dict.fromkeys(cfg.D, 2)": "cfg.D['7']",
    "cfg.D['7'] = 2": "cfg.D['7']",
    "cfg.ROWS[1][0] = 2": "cfg.ROWS[1], cfg.ROWS[0] is cfg.FIRST",
    "cfg.TEXT = 'b' * 2_000_000": "cfg.TEXT[0]",
    "cfg.MODEL.fit()": "cfg.predict(), cfg.MODEL is cfg.DEFAULT",
    "cfg.MODEL = cfg.Model(5)": "cfg.MODEL.predict(), cfg.DEFAULT.predict(), cfg.predict()",
    "cfg.MODEL = cfg.Other(1)": "cfg.MODEL.predict(), cfg.DEFAULT.predict()",
    "cfg.MODEL = cfg.FITTED": "cfg.MODEL is cfg.FITTED, cfg.DEFAULT.predict()",
    "cfg.FITTED = cfg.Model(2)": "cfg.FITTED.predict()",
    "cfg.SLOTTED.extra = 2": "cfg.SLOTTED.extra, cfg.SLOTTED.predict()",
    "cfg.HOOKS['f'] = lambda: 7": "cfg.HOOKS['f']()",
    "cfg.HOOKS['g'] = cfg.HOOKS['f']; cfg.RATE = 2": "[hook() for hook in cfg.HOOKS.values()]",
    "cfg.MIXED['rate'] = 2": "cfg.MIXED['rate'], cfg.MIXED['db'].execute('select 1').fetchall()",
    "cfg.connect(); cfg.POOL['rate'] = 2": "cfg.POOL['rate'], cfg.connect()",
    "cfg.CLIENTS[0].use(); cfg.CLIENTS[0].rate = 2": "cfg.CLIENTS[0].use()",
    "cfg.OPTIONS.frame.loc[0, 'text'] = 'c'": "list(cfg.OPTIONS.frame.text)",
    "cfg.RATE = type('Rate', (), {'of': lambda _: 9})()": "cfg.RATE == 1 or cfg.RATE.of()",
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_job_gives_what_the_script_would(engine, project, change):
    script = {"__name__": "__main__", "cfg": project.load(cfg=SETTINGS), "pd": pd}
    read = eval(f"lambda _: repr(({CHANGES[change]}))", script)
    before = from_items([0]).map(read).collect()
    exec(change, script)
    assert from_items([0]).map(read).collect() == [read(0)] != before


def test_jobs_that_take_turns_keep_their_own_objects(engine, project, tmp_path):
    cfg = project.load(cfg=SETTINGS)
    cells, runs = from_items([0] * 12).map(lambda _: (cfg.A[5], cfg.D["7"])).distinct(), []
    for number in range(3):
        runs.append(cells.write_text(tmp_path / str(number), wait=False, split_size=8))
        cfg.A[5] = cfg.D["7"] = number + 1.0
    for run in runs:
        run.wait()
    texts = [unskew.read_text(tmp_path / str(number)).collect() for number in range(3)]
    assert texts == [["0.0\t1000.5"], ["1.0\t1.0"], ["2.0\t2.0"]]


@pytest.mark.embedded_only
def test_a_write_to_a_modules_array_reaches_no_job_that_takes_turns(engine, project, tmp_path):
    cfg, log = project.load(cfg=SETTINGS), tmp_path / "log"

    def step(cell):
        cfg.A[5] += cell
        with open(log, "a") as file:
            file.write(str(cell))
        time.sleep(0 if "1" in log.read_text() else 0.05)
        return cfg.A[5]

    readings = from_items([0] * 200).map(step).distinct()
    run = readings.write_text(tmp_path / "out", wait=False, split_size=4)
    wait_until(log.exists)
    assert from_items([1]).map(step).collect() == [1]
    run.wait()
    assert "010" in log.read_text() and output_of(tmp_path / "out") == b"0.0\n"


def test_a_value_is_reached_through_records_and_late_imports(engine, project):
    project.write(late="import cfg\ndef cell(): return cfg.A[5]")
    cfg = project.load(cfg=SETTINGS + "\n    class Item:\n        def cell(self): return A[5]")
    cfg.A[5] = 3

    def through_import(_):
        import late

        return late.cell()

    assert from_items([cfg.Item()]).map(lambda item: item.cell()).collect() == [3]
    assert from_items([0]).map(through_import).collect() == [3]


def test_a_job_does_not_pickle_what_it_cannot_reach(engine, project):
    cfg = project.load(
        cfg="""
        class Counted(dict):
            def __reduce__(self):
                PICKLED.append(1)
                return Counted, ()
        PICKLED, LARGE, RATE = [], Counted(), 2
        """
    )
    assert from_items([0]).map(lambda _: cfg.RATE).collect() == [2] and not cfg.PICKLED
    assert from_items([0]).map(lambda _: len(cfg.LARGE)).collect() == [0] and cfg.PICKLED


def test_a_worker_keeps_what_belongs_to_its_process(engine, project, tmp_path):
    cfg = project.load(
        cfg=f"""
        import concurrent.futures, logging, os, queue, random, sqlite3, sys, threading, uuid
        import numpy as np

        class Service:
            def __init__(self):
                self.db, self.id = sqlite3.connect(":memory:"), uuid.uuid4()
                self.rng, self.file = np.random.default_rng(), os.open(__file__, os.O_RDONLY)

        log, out, service, MISSING = logging.getLogger("cfg"), sys.stdout, Service(), object()
        POOL, QUEUE = concurrent.futures.ThreadPoolExecutor(1), queue.Queue()
        PARTS = [random.Random(), threading.RLock(), MISSING, os.getpid()]
        BUFFER = np.zeros(200_000)
        HEAD = BUFFER[:2]
        MAPPED = np.memmap({str(tmp_path / "mapped")!r}, "u1", "w+", shape=2 << 20)

        def use(n):
            log.debug(out.write(""))
            BUFFER[0], MAPPED[n] = 1, 1
            seen = HEAD[0], PARTS[2] is MISSING, os.pread(service.file, 6, 0)
            BUFFER[0] = 0
            QUEUE.put(service.rng.random() < 1 and PARTS[0].random() < 1)
            with PARTS[1]:
                return seen, POOL.submit(QUEUE.get).result(), service.db.total_changes
        """
    )
    try:
        expected = cfg.use(0)
        assert from_items([1]).map(cfg.use).collect() == [expected] and cfg.MAPPED[1]
    finally:
        cfg.POOL.shutdown()
        os.close(cfg.service.file)


def test_a_resource_that_the_script_set_fails_only_the_job_that_uses_it(engine, project):
    cfg = project.load(
        cfg="""
        import random, sqlite3
        DB, ROWS, TEST_DB, ACTIVE = (sqlite3.connect(":memory:") for _ in range(4))
        LATER, POOL, RNG = None, {"a": sqlite3.connect(":memory:")}, random.Random()
        SLOTS = {"a": None}
        """
    )
    assert from_items([0]).map(lambda _: cfg.DB.total_changes).collect() == [0]
    cfg.DB, cfg.LATER = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
    slots = cfg.SLOTS
    slots["a"] = sqlite3.connect(":memory:")
    cfg.ROWS.row_factory, cfg.ACTIVE = sqlite3.Row, cfg.TEST_DB
    cfg.POOL, cfg.RNG = {"a": sqlite3.connect(":memory:")}, np.random.default_rng(1)
    assert from_items([0]).map(lambda _: cfg.ACTIVE is cfg.TEST_DB).collect() == [True]
    uses = {
        "DB": lambda _: cfg.DB.total_changes,
        "LATER": lambda _: cfg.LATER.total_changes,
        "ROWS": lambda _: cfg.ROWS.total_changes,
        "POOL": lambda _: cfg.POOL["a"].total_changes,
        "SLOTS": lambda _: cfg.SLOTS["a"].total_changes,
        "RNG": lambda _: cfg.RNG.random(),
    }
    for name, use in uses.items():
        with pytest.raises(unskew.ConfigError, match=rf"`cfg\.{name}`"):
            from_items([0]).map(use).collect()


def test_a_notebooks_cell_that_sets_a_resource_counts_until_a_reload(tmp_path):
    (tmp_path / "cfg.py").write_text("import sqlite3\nDB = sqlite3.connect(':memory:')")
    source = """
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance(ipython_dir=".")
        for cell in (
            "import importlib, cfg, unskew; engine = unskew.Engine(workers=1)",
            "changes = unskew.from_items([0]).map(lambda _: cfg.DB.total_changes)",
            "cfg.DB = cfg.sqlite3.connect('other')",
            "try: changes.collect(engine=engine)\\nexcept unskew.ConfigError as e: print(e)",
            "_ = importlib.reload(cfg)",
            "print(changes.collect(engine=engine))",
        ):
            shell.run_cell(cell, store_history=True).raise_error()
    """
    refusal, result = printed_by(tmp_path, source).splitlines()
    assert "`cfg.DB`" in refusal and result == "[0]"


def test_resume_compares_objects_between_processes(tmp_path):
    (tmp_path / "cfg.py").write_text(
        "import random, threading, numpy, pandas\n"
        "A, T = numpy.zeros(200_000), pandas.DataFrame({'text': ['a']})\n"
        "PARTS = [threading.Lock(), random.Random(), set('abcdefgh'), lambda: 1]\n"
    )
    source = """
        import sys, cfg, unskew

        def fail(n):
            raise ValueError(cfg.A[0], cfg.T, cfg.PARTS)

        def attempt():
            try:
                unskew.from_items(range(400)).map(lambda n: n != 200 or fail(n)).write_text(
                    "out", resume=True, split_size=64, retries=0
                )
            except unskew.Error as error:
                print(str(error).splitlines()[0])

        with unskew.Engine(workers=1):
            attempt()
            if sys.argv[1:]:
                cfg.A[5] = 3
                attempt()
                cfg.A[5], cfg.T.loc[0, "text"] = 0, "b"
                attempt()
    """
    first = printed_by(tmp_path, source).strip()
    same, array, frame = printed_by(tmp_path, source, "again").splitlines()
    assert "ValueError" in first and same == first
    assert "`cfg.A` is not the same" in array and "`cfg.T` is not the same" in frame
