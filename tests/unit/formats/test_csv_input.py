"""CSV as people save it: headers, types, and what is refused."""

import bz2
import gzip
import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.support.delimited_splits import rows_of, saved
from unskew import ConfigError, InputError
from unskew.formats.csv.inputs import open_csv
from unskew.formats.delimited import inputs

CLEAN = 'name,n,note\nann,1," a, b; c"\nbob,2,\n'
ROWS = [{"name": "ann", "n": 1, "note": " a, b; c"}, {"name": "bob", "n": 2, "note": None}]


@pytest.fixture
def read(tmp_path):
    return lambda *contents, **options: rows_of(open_csv(saved(tmp_path, *contents), **options))


@pytest.fixture
def column(tmp_path):
    """The type and the values of a column that holds these texts."""

    def typed(texts, **options):
        text = "k;v\n" + "".join(f"k;{value}\n" for value in texts)
        source = open_csv(saved(tmp_path, text), **options).only(["v"])
        return str(source.schema.types[0]), [row["v"] for row in rows_of(source)]

    return typed


@pytest.fixture
def small_sample(monkeypatch):
    """The first 100 bytes and the last 20."""
    sizes = {"_WHOLE_SAMPLE_SIZE": 0, "_HEADS_SIZE": 100, "_WINDOWS": 1, "_WINDOW_SIZE": 20}
    for name, size in sizes.items():
        monkeypatch.setattr(inputs, name, size)


@pytest.mark.parametrize(
    "content",
    [
        *(f'name{d}n{d}note\nann{d}1{d}" a, b; c"\nbob{d}2{d}\n' for d in ",;\t|"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN.replace("\n", "\n,,\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("name,n,", " name , n,"),
        CLEAN.rstrip(),
        "\ufeff" + CLEAN,
        "\n,,\n" + CLEAN,
        "People\n" + CLEAN,
        "sep=,\n" + CLEAN,
        "People,,\nas of 2024,,\n,,\n" + CLEAN,
        "People; all | some\n" + CLEAN,
        "People, all\n" + CLEAN,
        "People; all, some\n\n" + CLEAN,
        "Exported,2024-01-31,\n\n" + CLEAN,
        '"name","n","note"\n"ann","1"," a, b; c"\n"bob","2",""\n',
        gzip.compress(CLEAN.encode(), mtime=0),
        bz2.compress(CLEAN.encode()),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(read, content):
    assert read(content) == ROWS
    assert read(CLEAN, content, content) == ROWS * 3


def test_later_files_match_the_first_by_name(read):
    rows = read(" Key,v\nx,1\n", "", "V ;KEY\n2;y\n", "key,v\n", "\n\n", types={"V": float})
    assert rows == [{"Key": "x", "v": 1.0}, {"Key": "y", "v": 2.0}]
    assert read("a,A\n1,2\n", "A,a\n3,4\n") == [{"a": 1, "A": 2}, {"a": 4, "A": 3}]


def test_a_column_that_some_files_lack_must_be_named_in_types(read):
    files = "k,v\nx,1\n", "k\ny\n", "k,w,v\nz,3,4\n"
    with pytest.raises(InputError, match=r"1.txt', line 1: .*lacks the column 'v'.*`types`"):
        read(*files)
    with pytest.raises(InputError, match=r"2.txt', line 1: .*has the column 'w'"):
        read(*files, types={"v": int})
    rows = [tuple(row.values()) for row in read(*files, types={"v": int, "w": int})]
    assert rows == [("x", 1, None), ("y", None, None), ("z", 4, 3)]


def test_files_without_rows(tmp_path):
    for content in "k,v", "k,v\n\n", gzip.compress(b"k,v\n"):
        source = open_csv(saved(tmp_path, content), types={"v": int})
        assert source.schema == pa.schema({"k": pa.null(), "v": pa.int64()})
        assert rows_of(source) == []
    assert open_csv(saved(tmp_path, "")).schema.names == []


@pytest.mark.parametrize(
    ("content", "options", "rows"),
    [
        ("Who,,What,\na,b,c,d\nx,y,1,2\n", {}, [{"a": "x", "b": "y", "c": 1, "d": 2}]),
        ("Title\nk,2023,2024\nx,1,2\n", {}, [{"k": "x", "2023": 1, "2024": 2}]),
        ("Title\na,b,c\n", {}, []),
        (",a\n0,x\n1,y\n", {}, [{"column_1": 0, "a": "x"}, {"column_1": 1, "a": "y"}]),
        ("a\nx;y\n \nz\n", {}, [{"a": "x;y"}, {"a": " "}, {"a": "z"}]),
        ("a,b\n1,x|y\n2,z|w\n", {}, [{"a": 1, "b": "x|y"}, {"a": 2, "b": "z|w"}]),
        ('a,b\n"",\n,\n', {}, [{"a": None, "b": None}]),
        ("a,b\n,\n", {"nulls": ()}, [{"a": "", "b": ""}]),
        ('"Title\nx,y\na,b\n1,2\n', {"skip_rows": 2}, [{"a": 1, "b": 2}]),
        ("1;2\n", {"names": ["a", "b"]}, [{"a": 1, "b": 2}]),
        ("a,a\n1,2\n", {"names": ["a", "b"], "skip_rows": 1}, [{"a": 1, "b": 2}]),
        ('a\tb\n"x\t2\n', {"quote": None}, [{"a": '"x', "b": 2}]),
        ("a:b\n'x:\n':2\n", {"quote": "'", "delimiter": ":"}, [{"a": "x:\n", "b": 2}]),
        ('a,b\n"x""y"\nz,2,,\n', {"ragged": "pad"}, [{"a": 'x"y', "b": None}, {"a": "z", "b": 2}]),
        ("a,b\n1\n2,3\n4,5,6\n", {"ragged": "skip"}, [{"a": 2, "b": 3}]),
        (b"caf\xe9,b\n\xe9,2\n", {"encoding": "latin-1"}, [{"café": "é", "b": 2}]),
        (b"a,b\n\xe9,2\n", {"errors": "replace"}, [{"a": "\ufffd", "b": 2}]),
    ],
)
def test_layouts_and_the_options_that_settle_them(read, content, options, rows):
    assert read(content, **options) == rows


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,b\n1,2\ncaf\xe9,3\n", "line 3: not valid utf-8.*`encoding`"),
        (b"caf\xe9,b\n1,2\n", "line 1: not valid utf-8.*`encoding`"),
        ("a,b\n1,2\n".encode("utf-16"), "line 1: .*`encoding`"),
        ("a,b\n1,2\n".encode("utf-16-le"), "line 1: .*`encoding`"),
        ("a;b\nx;2\ny;1,5\n", "line 3: the column 'b' has '1,5'.*`decimal`"),
        ('a,b\nx,"1,234"\n', "line 2: .*'1,234'.*`decimal`"),
        ("a,b\nx,\ny,01/02/2024\n", "line 3: the column 'b' has '01/02/2024'.*`date_format`"),
        ("a,b\nx,02.01.2024 10:00\n", "line 2: .*`date_format`"),
        ('a,b\n"1\n",2\n3\n', "line 4: the row '3' has 1 fields.*`ragged`"),
        ("a,b\nx,y,z\nu,v,w\n", "line 2: .*3 fields.*`names`"),
        ("a,b\n1,2,\n3,4,\n", "line 2: .*3 fields.*'pad'"),
        ("price\n1,5\n2,5\n", "line 2: .*`delimiter`"),
        ("a,b;c\n1,2;3\n", "line 1: .*`delimiter`"),
        ('a,"b\n1,2\n', "line 1: a quote opens"),
        ("a,b,\n" + "1,2,\n" * 50 + "1,2,3\n", "line 52: has '3' in column 3.*`names`"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_what_is_ambiguous_names_the_file_the_line_and_the_option(read, content, message):
    with pytest.raises(InputError, match=f"0.txt', {message}"):
        read(content)


def test_padding_drops_no_value(read):
    with pytest.raises(InputError, match=r"line 3: .*3 fields"):
        read("a,b\n1,2\n3,4,5\n", ragged="pad")


DAMAGEABLE = ["002272", "00E009", "+442079460958", "0x1F", "12345678901234567890", "7 7", "-"]


@pytest.mark.parametrize("value", [*DAMAGEABLE, "1E5", "12E345", "1_000", "1.2.3", "nancy"])
def test_a_column_with_an_id_is_text(column, value):
    assert column(["1", value]) == ("string", ["1", value])


@pytest.mark.parametrize(
    ("texts", "kind", "values"),
    [
        (["0", "-9223372036854775808", ""], "int64", [0, -(2**63), None]),
        (["1", "-.5", "1e3", "2e-2", "inf"], "double", [1, -0.5, 1000, 0.02, float("inf")]),
        (["0.5", "9007199254740992"], "double", [0.5, 2**53]),
        (["0.5", "9007199254740993"], "string", None),
        (["0.5", "12345678901234567890.0"], "string", None),
        (["Nan", "inf"], "string", None),
        (["true", "FALSE"], "bool", [True, False]),
        (["true", "1"], "string", None),
        (["2024-02-29"], "date32[day]", [date(2024, 2, 29)]),
        (["2024-02-30"], "string", None),
        (["2024-02-03 04:05:06.5"], "timestamp[us]", [datetime(2024, 2, 3, 4, 5, 6, 500000)]),
        (
            ["2024-02-03T04:00+01:00"],
            "timestamp[us, tz=UTC]",
            [datetime(2024, 2, 3, 3, 0, 0, 0, UTC)],
        ),
        (["2024-02-03T04:00Z", "2024-02-03T04:00"], "string", None),
        (["", ""], "string", [None, None]),
    ],
)
def test_inferred_types(column, texts, kind, values):
    assert column(texts) == (kind, values or texts)


@pytest.mark.parametrize(
    ("texts", "options", "values"),
    [
        (["NA", "1", ""], {"nulls": ["NA", ""]}, [None, 1, None]),
        (["1,5", "1.234,5", "2\u00a0000"], {"decimal": ","}, [1.5, 1234.5, 2000]),
        (["1,5", "1.5"], {"decimal": ","}, ["1,5", "1.5"]),
        (["1,234", "5"], {"decimal": "."}, [1234, 5]),
        (["1,5"], {"types": {"v": str}}, ["1,5"]),
        (["01/02/2024", ""], {"date_format": ["%d/%m/%Y"]}, [date(2024, 2, 1), None]),
        (["1.2.24 0:00"], {"date_format": ["%x", "%d.%m.%y %H:%M"]}, [datetime(2024, 2, 1)]),
        (["2024-02-01 00:00"], {"date_format": ["%d/%m/%Y"]}, [datetime(2024, 2, 1)]),
        (["007", " +5", "-0", "3.0"], {"types": {"v": "int8"}}, [7, 5, 0, 3]),
        (["1.10"], {"types": {"v": pa.decimal128(5, 2)}}, [Decimal("1.10")]),
        (["0", "True"], {"types": {"v": bool}}, [False, True]),
        (["10:30:00"], {"types": {"v": time}}, [time(10, 30)]),
        (["5"], {"types": {"v": pa.duration("s")}}, [timedelta(seconds=5)]),
    ],
)
def test_options_for_values(column, texts, options, values):
    assert column(texts, **options)[1] == values


@pytest.mark.parametrize(
    ("value", "options"),
    [
        ("0x1F", {"types": {"v": int}}),
        ("300", {"types": {"v": "int8"}}),
        ("1.5", {"types": {"v": float}, "decimal": ","}),
        ("31/02/2024", {"date_format": ["%d/%m/%Y"]}),
        ("31/02/2024", {"date_format": ["%d/%m/%Y"], "types": {"v": date}}),
    ],
)
def test_a_value_that_does_not_fit_its_option_is_named(column, value, options):
    with pytest.raises(InputError, match=f"line 3: the column 'v' has .*'{value}'"):
        column(["", value], **options)


@pytest.mark.usefixtures("small_sample")
@pytest.mark.parametrize(
    ("usual", "late"),
    [
        *((usual, late) for usual in ("1", "1.5") for late in DAMAGEABLE),
        *[("1", "1.5"), ("1", "1E5"), ("1.5", "9007199254740993"), ("true", "1")],
        ("2024-01-01", "2024-01-01 10:00"),
    ],
)
def test_a_late_value_that_does_not_fit_is_named(column, usual, late):
    with pytest.raises(InputError, match=r"0.txt', line 62: the column 'v'.*types=") as caught:
        column([usual] * 60 + [late] + [usual] * 60)
    assert repr(late) in str(caught.value)


@pytest.mark.usefixtures("small_sample")
def test_the_end_of_a_large_file_is_sampled_too(column):
    assert column(["1"] * 99 + ["1.5"]) == ("double", [1] * 99 + [1.5])
    assert column(["1"] * 99 + ["01"])[0] == "string"


def test_the_path_column(tmp_path):
    files = saved(tmp_path, "k\n1\n2\n", "k\n3\n")
    source = open_csv(files, include_path=True)
    assert rows_of(source)[2] == {"k": 3, "path": files[1].name}
    assert rows_of(source.only(["path"])) == [{"path": files[n].name} for n in (0, 0, 1)]
    assert rows_of(source.only(["k"]))[0] == {"k": 1}
    with pytest.raises(ConfigError, match="include_path"):
        open_csv(saved(tmp_path, "path\n1\n"), include_path=True)


def test_types_must_name_a_column(read):
    with pytest.raises(ConfigError, match="'nme', but the columns are 'name'"):
        read(CLEAN, types={"nme": str})


def test_reading_does_not_import_pandas(tmp_path):
    saved(
        tmp_path,
        "a;b;c;d;e;f\n1,5;2024-01-31;1/2/24;x;true;1 Jan 2024\n" + "NA;" * 5 + "NA",
        '{"a": [1.5], "b": {"c": "x"}}',
    )
    script = """if True:
        import sys
        from unskew.storage.listing import list_files
        from unskew.formats.csv.inputs import open_csv
        from unskew.formats.jsonl.inputs import open_jsonl
        for source in (
            open_csv(list_files(["0.txt"]), decimal=",", date_format=["%d/%m/%y"],
                     include_path=True),
            open_jsonl(list_files(["1.txt"])),
        ):
            assert source.splits(100, 100)[0].reader(1 << 20).take(1)
        assert "pandas" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize(
    ("content", "options", "names"),
    [
        ("Sales report, 2024\nk,v\na,1\n", {}, ["k", "v"]),
        ("Sales, by region\n\nk,v\na,1\n", {}, ["k", "v"]),
        ("Sales in 2024\n\nv\n1\n", {}, ["v"]),
        ("Sales,Q1\nk,v\na,x\n", {"types": {"k": str, "V": str}}, ["k", "v"]),
        ("People,,\nk,2023,2024\na,1,2\n", {}, ["k", "2023", "2024"]),
        ("People\n\nk,2024\na,1\n", {}, ["k", "2024"]),
        ("first name,2024\n\nann,NA\nbob,1\n", {}, ["first name", "2024"]),
        ("first name,total 2024\nann,inf\nbob,1\n", {}, ["first name", "total 2024"]),
        ("Sales report\n\nv\n1\n", {}, ["v"]),
        ('Sales report\n""\nv\n1\n', {}, ["v"]),
        ("k,v\n\nann,x\nbob,1\n", {}, ["k", "v"]),
        ("first name,v\n\nann,x\nbob,1\n", {"types": {"v": str}}, ["first name", "v"]),
        ("tags\nred|blue\nblue|green\n", {}, ["tags"]),
        ("tags\na;b\nc;d\n", {"types": {"tags": str}}, ["tags"]),
        ("Sales\nk;sales\na;1\n", {"types": {"sales": int}}, ["k", "sales"]),
        ("price\n1,5\n2,5\n", {"decimal": ","}, ["price"]),
        ('"k", "v"\na,1\n', {}, ["k", "v"]),
    ],
)
def test_a_header_is_told_from_a_title_and_from_values(read, content, options, names):
    assert list(read(content, **options)[0]) == names


def test_the_first_file_tells_where_a_later_header_is(read):
    assert read("k,v\na,x\n", "Sales,Q1\nV,K\ny,b\n")[1] == {"k": "b", "v": "y"}
    assert read("tags\na\n", "Tags\nb|c\nd|e\n")[1] == {"tags": "b|c"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Sales report,Q1\n\nk,v\na,1\n", "line 1: the header may be .*`skip_rows`"),
        ("By,ann\nOn,2024-01-31\n\nk,v\na,1\n", "line 1: the header may be .*'k,v'"),
        ("Sales report\nv\n1\n", "line 1: the header may be"),
        ("note\n" * 50 + "k\tv\na\t1\n", "line 1: .*long title.*`skip_rows` to 50"),
        ("a,b\nr1,NA,x\nr2,3,y\n", "line 2: .*3 fields"),
        (b"PAR1\x15\x04\x15\0", "line 1: .*`read_parquet`"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_a_doubtful_header_is_refused(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)
