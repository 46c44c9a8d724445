"""Several writes as one job."""

import os
from operator import add

import pyarrow as pa
import pytest

import unskew
from tests.support.processes import Gate
from unskew import ConfigError, OutputError, UserCodeError, from_items, one_pass

pytestmark = pytest.mark.usefixtures("engine")
RUNS_ON_RAY = True


def counted(number):
    unskew.increment("mapped")
    return {"digit": number % 10, "number": number}


def lines(folder):
    return unskew.read_text(folder).collect()


def test_the_writes_share_their_steps_and_each_has_its_report(tmp_path):
    rows = from_items(range(1000)).map(counted)
    with one_pass():
        all_rows = rows.write_parquet(tmp_path / "rows")
        totals = rows.aggregate("digit", n="count").write_csv(tmp_path / "totals")
        with one_pass():
            first = rows.map(lambda row: row["number"]).limit(3).write_text(tmp_path / "first")
        assert os.listdir(tmp_path) == []
    reports = [run.report.to_dict() for run in (all_rows, totals, first)]
    assert [report["records"] for report in reports] == [1000, 10, 3]
    assert [report["counters"] for report in reports] == [{"mapped": 1000}] * 3
    assert unskew.read_parquet(tmp_path / "rows").to_arrow()["number"].to_pylist() == [*range(1000)]
    counts = unskew.read_csv(tmp_path / "totals").sort("digit").collect()
    assert counts == [{"digit": digit, "n": 100} for digit in range(10)]
    assert lines(tmp_path / "first") == ["0", "1", "2"]


def test_no_output_changes_if_one_fails(tmp_path):
    numbers = from_items(range(100))
    from_items(["old"]).write_text(tmp_path / "good")
    late = numbers.map(lambda n: (n, n)).reduce_by_key(add).sort().map(lambda pair: 1 / pair[0])
    with pytest.raises(UserCodeError, match="ZeroDivisionError"), one_pass():
        good = numbers.write_text(tmp_path / "good", overwrite=True)
        late.write_text(tmp_path / "bad")
    assert os.listdir(tmp_path) == ["good"]
    assert lines(tmp_path / "good") == ["old"]
    with pytest.raises(UserCodeError):
        good.wait()


def test_an_error_in_the_block_writes_nothing(tmp_path):
    with pytest.raises(KeyError), one_pass():
        run = from_items([1]).write_text(tmp_path / "out")
        with pytest.raises(ConfigError, match="has not started"):
            run.wait()
        raise KeyError
    assert os.listdir(tmp_path) == []
    assert repr(run) == "<unskew.Run: not started>"
    from_items([1]).write_text(tmp_path / "after")
    assert lines(tmp_path / "after") == ["1"]


def test_each_output_has_its_own_overwrite(tmp_path):
    from_items(["kept"]).write_text(tmp_path / "old")
    with pytest.raises(OutputError, match="overwrite"), one_pass():
        from_items([1]).write_text(tmp_path / "new", overwrite=True)
        from_items([2]).write_text(tmp_path / "old")
    assert os.listdir(tmp_path) == ["old"]
    assert lines(tmp_path / "old") == ["kept"]


def test_the_block_does_not_wait_if_no_write_does(tmp_path):
    gate = Gate(tmp_path)
    with one_pass():
        runs = [from_items([1]).map(gate).write_text(tmp_path / n, wait=False) for n in "ab"]
    assert not (tmp_path / "a").exists()
    gate.open()
    runs[1].wait()
    assert lines(tmp_path / "a") == lines(tmp_path / "b") == ["1"]


@pytest.mark.parametrize(
    ("path", "options", "cause"),
    [
        ("a", {}, "outside the others"),
        ("a/inner", {}, "outside the others"),
        ("b", {"retries": 0}, "retries=1 and retries=0"),
        ("b", {"report_keys": True}, "to all the writes"),
    ],
)
def test_writes_that_cannot_be_one_job_are_refused(tmp_path, path, options, cause):
    with pytest.raises(ConfigError, match=cause), one_pass():
        from_items([1]).write_text(tmp_path / "a", retries=1)
        from_items([2]).write_text(tmp_path / path, **options)
    assert os.listdir(tmp_path) == []


@pytest.mark.parametrize("pattern", ["days/2", "days/2/part-*", "days", "days/*/part*", "**/part*"])
def test_an_output_cannot_be_read_before_the_block_ends(tmp_path, pattern):
    from_items(["old"]).write_text(tmp_path / "days/2")
    with one_pass():
        from_items(["new"]).write_text(tmp_path / "days/2", overwrite=True)
        with pytest.raises(ConfigError, match="not written until"):
            lines(tmp_path / pattern)
        with pytest.raises(ConfigError, match="not written until"):
            unskew.read_text(tmp_path / pattern).write_text(tmp_path / "b")
    assert lines(tmp_path / "days") == ["new"]


def test_files_beside_the_outputs_can_be_read(tmp_path):
    (tmp_path / "in.txt").write_text("1")
    everything = unskew.read_text(tmp_path)
    with one_pass():
        everything.write_text(tmp_path / "a")
        everything.write_text(tmp_path / "b")
        assert lines(tmp_path / "*.txt") == ["1"]
    assert lines(tmp_path / "b") == ["1"]


def test_an_inner_block_that_raises_loses_only_its_own_writes(tmp_path):
    with one_pass():
        from_items([1]).write_text(tmp_path / "outer")
        with pytest.raises(KeyError), one_pass():
            from_items([2]).write_text(tmp_path / "inner")
            raise KeyError
    assert os.listdir(tmp_path) == ["outer"]


@pytest.mark.embedded_only
def test_a_change_of_folder_cannot_move_an_output(tmp_path, monkeypatch):
    with pytest.raises(ConfigError, match="working folder has changed"), one_pass():
        from_items([1]).write_text("out")
        monkeypatch.chdir(tmp_path)
    assert os.listdir(tmp_path) == []


def test_a_variable_that_changes_after_a_write_is_refused(tmp_path):
    numbers = from_items(range(10))
    with pytest.raises(ConfigError, match="`least` was 3"), one_pass():
        least = 3
        numbers.filter(lambda n: n >= least).write_text(tmp_path / "a")
        least = 8
        numbers.filter(lambda n: n >= least).write_text(tmp_path / "b")
    with one_pass():
        for least in 8, 9:
            numbers.filter(lambda n, least=least: n >= least).write_text(tmp_path / str(least))
    assert (lines(tmp_path / "8"), lines(tmp_path / "9")) == (["8", "9"], ["9"])


def test_a_report_names_only_the_keys_that_its_own_output_has(tmp_path):
    table = unskew.from_arrow(pa.table({"email": ["ann@example.org"] * 9}))
    counts = table.aggregate("email", n="count")
    with one_pass():
        counts.write_csv(tmp_path / "private")
        counts.select("n").write_csv(tmp_path / "public")
    assert "ann@" in (tmp_path / "private" / "_report.json").read_text()
    assert "ann@" not in (tmp_path / "public" / "_report.json").read_text()


def test_a_job_with_several_outputs_resumes(tmp_path):
    broken, log = tmp_path / "broken", tmp_path / "log"

    def logged(number):
        with log.open("a") as file:
            file.write(".")
        return number

    def fragile(number):
        if number == 99 and broken.exists():
            raise OSError("not now")
        return number

    def write_both():
        with one_pass():
            rows = from_items(range(100)).map(logged).map(counted)
            run = rows.write_jsonl(tmp_path / "a", resume=True, split_size=64)
            from_items(range(100)).map(fragile).write_text(tmp_path / "b")
        return run

    broken.touch()
    with pytest.raises(UserCodeError, match="not now"):
        write_both()
    broken.unlink()
    calls = log.read_text()
    assert write_both().report.to_dict()["counters"] == {"mapped": 100}
    assert log.read_text() == calls
    assert len(lines(tmp_path / "a")) == 100
    assert lines(tmp_path / "b") == [str(number) for number in range(100)]
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "log"]
