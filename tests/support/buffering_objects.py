"""Objects that buffer rows. Each new worker imports this, so it must stay light."""

import os
import signal
import sqlite3
from contextlib import closing

import unskew


def die_once(folder):
    try:
        (folder / "struck").symlink_to(str(os.getpid()))
    except FileExistsError:
        return
    os.kill(os.getpid(), signal.SIGKILL)


def saved_rows(folder):
    with closing(sqlite3.connect(folder / "rows.db")) as database:
        return database.execute("select n, pid, stamp from rows").fetchall()


def saver_class(folder, dies_at=40, flushes=False):
    """A class that holds rows back from SQLite. One process dies at its `dies_at`-th row."""
    with closing(sqlite3.connect(folder / "rows.db")) as database:
        database.execute("create table if not exists rows (n, pid, stamp)")

    class Saver:
        def __init__(self, shape=lambda n: n):
            self.shape, self.buffer, self.rows, self.is_closed = shape, [], 0, False

        def __call__(self, n):
            return self.shape(self.keep(n))

        def keep(self, n, stamp=None):
            assert not self.is_closed
            unskew.increment("rows")
            self.buffer.append((n, os.getpid(), stamp))
            self.rows += 1
            if self.rows == dies_at:
                die_once(folder)
            return n

        def stamp(self, n):
            return self.keep(n, stamp := os.urandom(8).hex()), stamp

        def reduce(self, key, values):
            yield from map(self.keep, values)

        def batch(self, table):
            return {"n": list(map(self.keep, table["n"].to_pylist()))}

        def save(self):
            with closing(sqlite3.connect(folder / "rows.db", timeout=60)) as database, database:
                database.execute("pragma synchronous = off")
                database.executemany("insert into rows values (?, ?, ?)", self.buffer)
            self.buffer = []

        def close(self):
            if dies_at == "close":
                die_once(folder)
            self.is_closed = True
            self.save()

    if flushes:
        Saver.flush = Saver.save
    return Saver
