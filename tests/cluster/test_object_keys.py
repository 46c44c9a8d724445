"""Keys with a doubled slash, as a careless join of two paths makes them."""

import io
import sys

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

import unskew
from tests.support.exact_s3 import exact_s3
from tests.support.s3_server import BUCKET, KEY, s3_uri
from unskew.storage import stores
from unskew.storage.locations import locate

# The first keeps the environment from leading to a cloud.
pytestmark = pytest.mark.usefixtures("s3_port", "engine")
ENGINE_WORKERS = 1

KEYS = ["/top", "a///deep", "a//b", "a//c/d", "a/b", "a/e//f", "a/only", "g/h"]
# Both kinds of marker for a folder.
OBJECTS = {key: key.encode() for key in KEYS} | {"a/": b"", "a//": b"", "g/": b""}


@pytest.fixture(scope="module")
def port():
    with exact_s3(OBJECTS) as port:
        yield port


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ("a//b", ["a//b"]),
        ("a/b", ["a/b"]),
        ("/top", ["/top"]),
        ("", KEYS),
        ("a", KEYS[1:-1]),
        ("a/", KEYS[1:-1]),
        ("a/*", KEYS[1:-1]),
        ("a//", KEYS[1:4]),
        ("a//c", ["a//c/d"]),
        ("a//?", ["a//b", "a//c/d"]),
        ("*//b", ["a//b"]),
        ("**/d", ["a//c/d"]),
        ("a/e", ["a/e//f"]),
        # Where no key has the doubled slash, it counts as one.
        ("a//only", ["a/only"]),
        ("g//h", ["g/h"]),
        ("g//", ["g/h"]),
        ("*//h", ["g/h"]),
    ],
)
def test_each_object_gives_its_own_bytes(port, pattern, keys):
    found = unskew.read_text(s3_uri(port, pattern), include_path=True).collect()
    assert found == [(f"s3://{BUCKET}/{key}", key) for key in keys]


def test_a_table_is_read_in_ranges_and_keeps_its_partitions():
    table, objects = pa.table({"n": range(100_000)}), {}
    pq.write_table(table, file := io.BytesIO(), row_group_size=30_000)
    for key in "t//day=1/rows.parquet", "t/day=2//rows.parquet":
        objects[key] = file.getvalue()
    with exact_s3(objects) as port:
        rows = unskew.read_parquet(s3_uri(port, "t"))
        assert rows.to_arrow()["n"].to_pylist() == [*range(100_000)] * 2
        for day in 1, 2:
            last = rows.filter((pc.field("day") == day) & (pc.field("n") == 99_999))
            assert last.collect() == [{"n": 99_999, "day": day}]


def test_only_such_a_key_needs_botocore(port, monkeypatch):
    stores._botocore_files.cache_clear()
    monkeypatch.setitem(sys.modules, "unskew.storage.doubled_slashes", None)
    for slip in "g//h", "g*//h":
        assert unskew.read_text(s3_uri(port, slip)).collect() == ["g/h"]
    with pytest.raises(unskew.ConfigError, match=r"doubled slash.*unskew\[stores\]"):
        unskew.read_text(s3_uri(port, "a//b")).collect()


def test_a_slip_needs_no_right_to_list(s3, proxy):
    s3.put("a/b", b"line\n")
    refusals = proxy.fail("list-type", 403), proxy.fail("^HEAD .*//b", 403)
    assert unskew.read_text(s3.uri("a//b", proxy.port)).collect() == ["line"]
    assert all(refusal.hits for refusal in refusals)


def test_a_real_server_takes_the_signature_and_its_refusals_are_told(s3, proxy):
    s3.put("a/b", b"line\n")
    client = stores.Client(locate(s3.uri("", proxy.port))[0])
    busy = proxy.fail("^GET .*//b", 503, times=1)
    assert (client.read(s3.name("a//b")), busy.hits) == (b"line\n", 1)
    proxy.fail("^GET .*//b", 403)
    with pytest.raises(unskew.StorageError, match="AccessDenied") as refusal:
        client.read(s3.name("a//b"))
    assert KEY not in str(refusal.value)
