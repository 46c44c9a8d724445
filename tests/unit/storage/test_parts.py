"""The names that an output's files get."""

from types import SimpleNamespace

from unskew.storage.parts import numbered_parts, table_parts, text_parts


def sources_by_name(files):
    return {file.name: file.sources for file in files}


def test_a_text_part_joins_its_files_and_no_records_give_one_empty_part():
    files = text_parts([["a", "b"], ["c"]])
    assert sources_by_name(files) == {"part-00000": ("a", "b"), "part-00001": ("c",)}
    assert sources_by_name(text_parts([])) == {"part-00000": ()}


def test_names_sort_in_order_past_five_digits():
    names = [file.name for file in text_parts([["a"]] * 100_001)]
    assert (names[0], names[-1]) == ("part-000000", "part-100000")


def test_a_numbered_part_keeps_its_number_when_others_are_left_out():
    files = numbered_parts([None, "a"], ".gz", [("logs/x", "b")])
    assert sources_by_name(files) == {"part-00001.gz": ("a",), "logs/x": ("b",)}


def test_each_partition_numbers_its_own_parts():
    parts = [SimpleNamespace(folder=f"k={key}", path=path) for key, path in ("2a", "1b", "2c")]
    assert sources_by_name(table_parts(parts, ".csv")) == {
        "k=1/part-00000.csv": ("b",),
        "k=2/part-00000.csv": ("a",),
        "k=2/part-00001.csv": ("c",),
    }
