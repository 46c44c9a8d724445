"""`resume=True`: a job that was killed or failed keeps what it had committed."""

import gzip
import os
from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from drivers import names_in, output_of

import unskew
from unskew import ConfigError, OutputError, UserCodeError

RUNS_ON_RAY = True

KEYS = 200


class Fuse:
    """Counts its calls, and raises from the hundredth on until it is mended."""

    def __init__(self, folder):
        self._calls, self._mended = folder / "calls", folder / "mended"

    def __call__(self):
        with open(self._calls, "a") as file:
            file.write(".")
        unskew.increment("calls")
        if self.calls > 100 and not self._mended.exists():
            raise ConnectionError("blown")

    @property
    def calls(self):
        return self._calls.stat().st_size

    def mend(self):
        self._mended.touch()
        self._calls.write_text("")


def jobs(folder, fuse):
    def total(key, values):
        fuse()
        yield key, sum(values)

    def checked(record):
        fuse()
        return record

    def summed(group):
        fuse()
        return {"n": pc.sum(group["n"])}

    path = folder / "in.gz"
    if not path.exists():
        path.write_bytes(gzip.compress("".join(f"{n:0400}\n" for n in range(KEYS)).encode()))
    pairs = unskew.from_items(range(5000)).map(lambda n: (n % KEYS, n))
    table = unskew.from_arrow(pa.table({"k": [n % KEYS for n in range(5000)], "n": range(5000)}))
    nulls = unskew.from_items([(n if n % 10 else None, n) for n in range(KEYS)])
    return {
        "groups": pairs.reduce_groups(total),
        "merged": pairs.reduce_groups(total, merge=lambda key, values: [(key, sum(values))]),
        "sorted": pairs.reduce_by_key(max).sort().map(checked),
        "mapped": unskew.read_text(path).map(checked),
        "after a cache": pairs.reduce_by_key(max).cache().limit(KEYS).map(checked),
        "joined": nulls.join(nulls, how="left").map(checked),
        "table": table.map_groups("k", summed),
    }


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("groups", {}),
        ("groups", {"partitioner": "hash", "reducers": 20}),
        (
            "groups",
            {"partitioner": "bdcp", "reducers": 20, "sample_ratio": 0.001, "split_size": 9999},
        ),
        ("sorted", {"partitioner": "range", "reducers": 20}),
        ("sorted", {}),
        ("merged", {}),
        ("mapped", {}),
        ("after a cache", {}),
        ("joined", {"reducers": 20}),
        ("table", {}),
    ],
)
def test_a_failed_job_does_only_the_rest(engine, name, options, tmp_path):
    fuse, out = Fuse(tmp_path), tmp_path / "out"

    def write(path, **more):
        data = jobs(tmp_path, fuse)[name]
        return (data.write_jsonl if name == "table" else data.write_text)(path, **options, **more)

    with pytest.raises(UserCodeError, match="blown"):
        write(out, resume=True)
    assert not out.exists()
    fuse.mend()
    report = write(out, resume=True).report.to_dict()
    resumed_calls = fuse.calls
    wanted = write(tmp_path / "whole").report.to_dict()

    assert resumed_calls <= fuse.calls - resumed_calls - 40
    assert report["records"] == wanted["records"] == KEYS
    assert name == "merged" or report["counters"] == {"calls": KEYS}
    got, whole = (output_of(folder).splitlines() for folder in (out, tmp_path / "whole"))
    is_ordered = name != "joined" and options.get("partitioner") != "bdcp"
    assert got == whole if is_ordered else Counter(got) == Counter(whole)
    assert not [own for own in names_in(tmp_path) if own.startswith(".")]


@pytest.fixture
def interrupted(engine, tmp_path):
    """Gives a function that runs the job again, on a file or with options that may differ."""
    fuse, path = Fuse(tmp_path), tmp_path / "in.txt"
    path.write_text("".join(f"{n:0400}\n" for n in range(KEYS)))

    def run(extra=lambda data: data, **options):
        data = extra(unskew.read_text(path).map(lambda line: fuse() or int(line)))
        return data.write_text(tmp_path / "out", **{"resume": True} | options)

    with pytest.raises(UserCodeError):
        run()
    fuse.mend()
    return run


@pytest.mark.embedded_only
def test_another_job_is_refused_by_name_and_nothing_is_lost(interrupted, tmp_path):
    with pytest.raises(ConfigError, match="its options changed: `split_size`"):
        interrupted(split_size=99)
    with pytest.raises(ConfigError, match=r"its code changed: function 2 \(abs\).* is new"):
        interrupted(lambda data: data.map(abs))
    status = (tmp_path / "in.txt").stat()
    os.utime(tmp_path / "in.txt")
    with pytest.raises(ConfigError, match=r"its input changed: the file .*in\.txt"):
        interrupted()
    os.utime(tmp_path / "in.txt", ns=(status.st_atime_ns, status.st_mtime_ns))
    interrupted(name="another name", retries=1)
    assert (tmp_path / "calls").stat().st_size < KEYS - 40


@pytest.mark.embedded_only
@pytest.mark.parametrize(
    ("header", "message"), [('{"version": 2}', "unknown version 2"), ("{", "damaged")]
)
def test_a_journal_that_cannot_be_read_is_refused(header, message, interrupted, tmp_path):
    (tmp_path / ".unskew-resume-out/journal.jsonl").write_text(header + "\n")
    with pytest.raises(OutputError, match=message):
        interrupted()
    interrupted(resume=False)
    assert not (tmp_path / ".unskew-resume-out").exists()


@pytest.mark.embedded_only
def test_a_part_that_is_gone_or_cut_short_is_made_again(interrupted, tmp_path):
    first, second, *_ = sorted(tmp_path.glob(".unskew-resume-out/*/*"))
    first.unlink()
    second.write_text("")
    interrupted()
    assert output_of(tmp_path / "out").split() == [b"%d" % n for n in range(KEYS)]


@pytest.mark.embedded_only
def test_resume_needs_an_output(engine):
    with pytest.raises(ConfigError, match="resume needs an output folder"):
        unskew.from_items([1]).collect(resume=True)
