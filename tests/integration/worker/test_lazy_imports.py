"""A job does not wait for libraries that it does not need."""

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.processes import printed_by


def test_neither_the_caller_nor_a_worker_loads_arrow_for_a_job_on_records(tmp_path):
    source = """
        import gzip, sys, unskew

        def loaded(_=None):
            return [name for name in ("numpy", "pandas", "pyarrow") if name in sys.modules]

        with gzip.open("words.gz", "wt") as file:
            file.write("a\\nb\\na\\n" * 1000)
        with unskew.Engine(workers=1) as engine:
            words = unskew.read_text("words.gz").union(unskew.from_items(["c"]))
            counts = words.map(lambda word: (word, 1)).reduce_by_key(max)
            for partitioner in "auto", "bdcp":
                print(counts.map(loaded).collect(engine=engine, partitioner=partitioner))
        print(loaded())
    """
    assert printed_by(tmp_path, source).splitlines() == ["[[], [], []]", "[[], [], []]", "[]"]


def test_the_caller_of_a_job_on_parquet_does_not_load_arrows_kernels(tmp_path):
    pq.write_table(pa.table({"user": [1, 2, 1], "value": [3, 4, 5]}), tmp_path / "in.parquet")
    source = """
        import sys, unskew

        def total(group):
            return {"total": group["value"].sum()}

        rows = unskew.read_parquet("in.parquet")
        rows.map_groups("user", total, format="numpy").write_parquet("out")
        print("pyarrow.compute" in sys.modules)
    """
    assert printed_by(tmp_path, source).strip() == "False"
