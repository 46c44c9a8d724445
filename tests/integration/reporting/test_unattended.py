"""What the log and the errors of an unattended job tell the person who reads them next morning."""

import gzip
import signal

import pytest

import unskew
from tests.support.processes import run_python, write_script

REPLACE = {"mode": "replace_partitions", "partition_by": "day"}


def test_a_rejected_file_is_named_beside_the_count(engine, tmp_path, caplog):
    (logs := tmp_path / "logs").mkdir()
    (logs / "a.gz").write_bytes(gzip.compress(b"1\n" * 30 + b"x\n"))
    numbers = unskew.read_text(logs).map(int)
    assert numbers.count(rejects=tmp_path / "first") == 30
    assert caplog.messages[-1] == f"the job left out 1 reject; see '{tmp_path}/first'"
    (logs / "b.gz").write_bytes(gzip.compress(b"2\n" * 1000)[:-10])
    assert numbers.count(rejects=tmp_path / "second") == 30
    assert f"2 rejects, including 1 whole file ('{logs}/b.gz'); see" in caplog.messages[-1]


def test_a_rerun_with_no_rows_says_that_the_old_ones_stay(engine, tmp_path, caplog):
    rows, out = unskew.from_items([{"day": 1, "n": 2}]), tmp_path / "out"
    rows.write_parquet(out, **REPLACE)
    rows.limit(0).write_parquet(out, mode="append", partition_by="day")
    assert caplog.messages == []
    rows.limit(0).write_parquet(out, **REPLACE)
    assert caplog.messages == [
        f"the job has no rows, so every partition of '{out}' stays as it was"
    ]
    assert unskew.read_parquet(out).collect() == rows.collect()


@pytest.mark.parametrize("row", [{"n": 1.5}, {"n": 1, "new": 1}])
def test_rows_that_outgrow_a_table_name_it_and_the_remedy(engine, tmp_path, row):
    unskew.from_items([{"n": 1}]).write_parquet(out := tmp_path / "out")
    with pytest.raises(unskew.Error, match=f"do not fit the table '{out}'.*write the table anew"):
        unskew.from_items([row]).write_parquet(out, mode="append")


def test_a_missing_day_is_told_from_one_with_no_files(engine, tmp_path):
    lines = unskew.read_text(tmp_path / "day/*.gz")
    with pytest.raises(unskew.InputError, match=f"the folder '{tmp_path}/day' does not exist"):
        lines.count()
    (tmp_path / "day").mkdir()
    with pytest.raises(unskew.InputError, match="are not input"):
        lines.count()


def test_the_log_says_that_a_signal_cancelled_the_job(tmp_path):
    source = """
        import logging, signal, time, unskew

        logging.basicConfig(filename="log", format="%(message)s")
        with unskew.Engine(workers=1):
            unskew.from_items([600]).map(time.sleep).write_text("out", wait=False)
            signal.raise_signal(signal.SIGTERM)
    """
    assert run_python(tmp_path, write_script(tmp_path, source)).returncode == -signal.SIGTERM
    assert (tmp_path / "log").read_text() == "a signal cancelled 1 job, and ends the program\n"
