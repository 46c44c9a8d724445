"""Input at a stated limit works, and past it is refused, under a cap on memory and time."""

import gzip
import sys

import pytest

import unskew
from tests.support.processes import printed_by
from unskew.storage import input_files

# The workers inherit the caps.
CAPPED = """
    import operator, resource
    resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
    resource.setrlimit(resource.RLIMIT_DATA, (3 << 30, 3 << 30))
    import pyarrow as pa
    import unskew
    from unskew import from_arrow, from_items, read_csv, read_jsonl, read_text

    def nested(levels):
        value = ()
        for _ in range(levels):
            value = (value,)
        return value

    def repeated(step, count):
        data = from_items([(1, 1)])
        for _ in range(count):
            data = step(data)
        return data

    def pairs(make):
        return from_items(range(4)).map(lambda n: make(n % 2)).reduce_by_key(operator.add)

    MB = "k" * 2**20
    with unskew.Engine(workers=2, memory="256MB"):
        for job in [{jobs}]:
            try:
                print(len(job().collect()))
            except unskew.Error as error:
                print(type(error).__name__, ascii(str(error)[:300]))
"""
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")


def outcomes(folder, jobs):
    source = CAPPED.replace("{jobs}", ", ".join(f"lambda: {job}" for job in jobs))
    return dict(zip(jobs, printed_by(folder, source).splitlines(), strict=True))


def test_input_well_above_real_use_works(tmp_path):
    (tmp_path / "keys.csv").write_text("k,n\n" + "".join(f"{n % 2:01048576},1\n" for n in range(4)))
    (tmp_path / "wide.csv").write_text(
        ",".join(f"c{n}" for n in range(3000)) + "\n" + "1," * 2999 + "1"
    )
    (tmp_path / "deep.jsonl").write_text('{"a":' * 30 + "1" + "}" * 30)
    (tmp_path / "line").write_bytes(b"a" * (100 << 20))
    records = {
        "pairs(lambda n: (MB + str(n), 1))": 2,
        "pairs(lambda n: ((n, nested(98)), 1))": 2,
        "read_text('keys.csv').sort()": 5,
        "read_csv('keys.csv').map_groups('k', lambda group: {'n': len(group)})": 2,
        "read_csv('keys.csv').join(read_csv('keys.csv'), 'k', suffix='2').select('n')": 8,
        "read_csv('wide.csv').sort('c0')": 1,
        "read_jsonl('deep.jsonl')": 1,
        "read_text('line').map(len)": 1,
        "repeated(lambda data: data.flat_map(lambda pair: [pair]), 1000)": 1,
        "repeated(lambda data: data.reduce_by_key(max), 180)": 1,
    }
    assert outcomes(tmp_path, records) == {job: str(count) for job, count in records.items()}


def test_input_past_a_limit_is_refused_by_name(tmp_path):
    (tmp_path / "endless.gz").write_bytes(gzip.compress(b"a" * (16 << 20)) * 1000)
    (tmp_path / "wide.csv").write_text(",".join(f"c{n}" for n in range(10**6)))
    (tmp_path / "deep.jsonl").write_text('{"a":' + "[" * 10**6 + "]" * 10**6 + "}")
    (tmp_path / "fields.jsonl").write_text("".join(f'{{"k{n}":1}}\n' for n in range(10**5)))
    causes = {
        "read_text('endless.gz')": "limit of 256 MB",
        "read_csv('endless.gz')": "limit of 256 MB",
        "read_jsonl('endless.gz')": "limit of 256 MB",
        "pairs(lambda n: (MB * 5, 1))": "limit of 4 MB",
        "from_arrow(pa.table({'k': [MB * 5]})).distinct()": "limit of 4 MB",
        "pairs(lambda n: (nested(10**4), 1))": "limit of 100 levels",
        "pairs(lambda n: (n, nested(10**5)))": "cannot be pickled",
        "read_csv('wide.csv')": "limit of 100,000",
        "read_jsonl('deep.jsonl')": "nested too deeply",
        "read_jsonl('fields.jsonl')": "limit of 2000 fields",
        "from_items(range(10**30))": "limit of 1,000,000,000",
        "repeated(lambda data: data.map(tuple), 10**6)": "limit of 1,000 row operations",
    }
    for job, outcome in outcomes(tmp_path, causes).items():
        assert causes[job] in outcome, job


def test_too_many_files_are_refused_before_any_is_opened(engine, tmp_path, monkeypatch):
    monkeypatch.setattr(input_files, "_MOST_FILES", 2)
    for name in "a", "b", "damaged.gz":
        (tmp_path / name).write_text("text")
    with pytest.raises(unskew.InputError, match="has 3 files, past the limit of 2"):
        unskew.read_text(tmp_path).collect()
