"""A table's runs hold its rows, and their bytes depend on nothing else, as a replay needs."""

from itertools import accumulate, pairwise
from pathlib import Path
from random import Random

import pyarrow as pa
import pytest

from tests.support.sample_tables import CARRIED_VALUES, KEY_VALUES, rows_of
from unskew.shuffle.spans import read_catalog

PLAIN = [kind for kind in CARRIED_VALUES if not pa.types.is_nested(kind)]
PLAIN = [kind for kind in PLAIN if not pa.types.is_dictionary(kind)]
KEYS = [kind for kind in PLAIN if kind in KEY_VALUES]


def random_type(random, depth):
    if not depth or random.random() < 0.3:
        return random.choice(PLAIN)
    first, second = (random_type(random, depth - 1) for _ in "ab")
    return random.choice(
        [pa.list_(first), pa.list_(first, 2), pa.struct({"a": first, "b": second})]
    )


def untidy_array(random, kind, rows):
    """Each level starts inside its buffers, and has values under its nulls."""
    offset, null_share = random.choice([0, 3, 9]), random.choice([0, 0, 0.3, 0.95, 1])
    length = offset + rows
    valid = pa.array([random.random() >= null_share for _ in range(length)], pa.bool_())
    buffers, children = [], None
    if pa.types.is_null(kind):
        return pa.nulls(rows)
    if pa.types.is_struct(kind):
        children = [untidy_array(random, field.type, length) for field in kind]
    elif pa.types.is_fixed_size_list(kind):
        children = [untidy_array(random, kind.value_type, length * kind.list_size)]
    elif pa.types.is_list(kind):
        ends = list(accumulate(random.choices([0, 0, 1, 3], k=length + 1)))
        buffers = pa.array(ends, pa.int32()).buffers()[1:]
        children = [untidy_array(random, kind.value_type, ends[-1])]
    else:
        buffers = pa.array(random.choices(CARRIED_VALUES[kind], k=length), kind).buffers()[1:]
    whole = pa.Array.from_buffers(kind, length, [valid.buffers()[1], *buffers], children=children)
    return whole[offset:]


@pytest.mark.parametrize("seed", range(40))
def test_the_same_rows_in_other_batches_give_the_same_runs(bench, seed):
    random = Random(seed)
    rows, order_by = random.choice([1, 20, 400]), random.choice([None, "o", ["o", "n"]])
    kinds = {"k": random.choice(KEYS), "o": random.choice(KEYS), "v": random_type(random, 3)}
    table = pa.table({name: untidy_array(random, kind, rows) for name, kind in kinds.items()})
    table = table.append_column("n", pa.array(range(rows)))
    tidy = pa.Table.from_pylist(table.to_pylist(), table.schema)
    ends = [0, *sorted(random.choices(range(rows), k=9)), rows]
    batches = [random.choice([table, tidy])[start:stop] for start, stop in pairwise(ends)]

    def job(data):
        return data.map_groups("k", lambda group: group, order_by=order_by)

    bench.spill_alike(buffer_memory=4000)
    spans = [bench.span(job, [given], 16, table.schema) for given in ([table], batches)]
    first, second = (
        [Path(file.path).read_bytes() for file in read_catalog(span.catalog)] for span in spans
    )
    assert first == second
    assert len(first) > 1 or rows < 400
    got = pa.concat_tables(bench.read(spans[1]).records).select(table.column_names)
    got.validate(full=True)
    assert sorted(rows_of(got), key=lambda row: row[-1]) == rows_of(tidy)
