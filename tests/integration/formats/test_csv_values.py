"""Numbers, dates and missing values as people write them in CSV."""

import math
from datetime import date, datetime, timedelta
from random import Random

import pyarrow.csv
import pytest

import unskew
from tests.support.delimited_splits import rows_of, saved
from unskew import InputError
from unskew.formats.csv.inputs import open_csv
from unskew.formats.delimited import inputs


@pytest.fixture
def column(tmp_path):
    """The values of a column that holds these texts."""

    def read(texts, delimiter=",", **options):
        text = f"k{delimiter}v\n" + "".join(f'k{delimiter}"{value}"\n' for value in texts)
        return [row["v"] for row in rows_of(open_csv(saved(tmp_path, text), **options))]

    return read


@pytest.mark.parametrize("marker", pyarrow.csv.ConvertOptions().null_values)
def test_a_marker_among_numbers_is_null(column, marker):
    assert repr(column(["9", marker, "100"])) == "[9, None, 100]"
    assert column(["9.5", marker, "100"]) == [9.5, None, 100]


@pytest.mark.parametrize(
    ("texts", "options", "values"),
    [
        (["true", "NA"], {}, [True, None]),
        (["NULL", "2024-01-31"], {}, [None, date(2024, 1, 31)]),
        (["9", "N/A"], {"types": {"v": "int8"}}, [9, None]),
        (["US", "NA"], {}, None),
        (["NA", "null"], {}, None),
        (["9", "NA"], {"nulls": [""]}, None),
        (["9", "NA"], {"types": str}, None),
        (["9", " ?"], {"nulls": ["?"]}, [9, None]),
        ([" 9", "100 ", " ", " NA"], {}, [9, 100, None, None]),
        ([" 2024-01-31"], {}, [date(2024, 1, 31)]),
        ([" a", "b "], {}, None),
        ([" 007", " 1"], {}, None),
        (["\u22122.5", "1"], {}, [-2.5, 1]),
        (["4,833,722", "710,231", "-12", "NA"], {}, [4833722, 710231, -12, None]),
        (["1,234.50", "2"], {}, [1234.5, 2]),
        (["1,783", "12.5"], {}, [1783, 12.5]),
        (["100,000,000"], {}, [10**8]),
        (["4,833,722"], {"types": {"v": float}}, [4833722]),
        (["1,2,3", "4,5"], {}, None),
        (["1.450", "87"], {}, [1.45, 87]),
        (["1.450", "0.125"], {"delimiter": ";"}, [1.45, 0.125]),
        (["1.450", "87"], {"delimiter": ";", "decimal": ","}, [1450, 87]),
        (["1.450", "87"], {"delimiter": ";", "decimal": "."}, [1.45, 87]),
        (["1/2/2014", "22/12/2014"], {}, [date(2014, 2, 1), date(2014, 12, 22)]),
        (["9/25/68", "9/1/69"], {}, [date(2068, 9, 25), date(1969, 9, 1)]),
        (["22/12/2014"], {"types": {"v": datetime}}, [datetime(2014, 12, 22)]),
        (["1-FEB-24", "NA"], {}, [date(2024, 2, 1), None]),
        (["31/02/2024"], {}, None),
        (["13/01/2024", "01/13/2024"], {}, None),
        (["13/01/2024 24:00"], {}, None),
        (["13/01/2024 13:00 PM"], {}, None),
        (["1.13.24"], {}, None),
    ],
    ids=str,
)
def test_values_as_people_write_them(column, texts, options, values):
    assert column(texts, **options) == (values or texts)


@pytest.mark.parametrize("options", [{"types": {"v": float}}, {"nulls": [""]}])
def test_nan_can_be_kept(column, options):
    one, nan, null = column(["1.0", "nan", ""], **options)
    assert (one, math.isnan(nan), null) == (1, True, None)


@pytest.mark.parametrize(
    "form",
    [
        *("%d/%m/%Y", "%m/%d/%y", "%d.%m.%Y %H:%M", "%m-%d-%Y %I:%M:%S %p", "%Y/%m/%d %H:%M:%S.%f"),
        *("%d %b %Y", "%d-%b-%y", "%B %d, %Y", "%d %B %Y, %H:%M"),
    ],
)
def test_dates_are_those_of_strptime(column, form):
    random = Random(form)
    moments = (datetime(1950, 1, 1) + timedelta(days=random.random() * 40_000) for _ in range(300))
    texts = [moment.strftime(form) for moment in moments]
    expected = [datetime.strptime(text, form) for text in texts]
    assert column(texts) == (expected if "%M" in form else [moment.date() for moment in expected])


@pytest.mark.parametrize(
    ("texts", "options", "option"),
    [
        (["01/02/2024", "3/4/2024"], {}, "date_format"),
        (["01/02/2024"], {"types": {"v": date}}, "date_format"),
        (["01/13/2024"], {"date_format": ["%d/%m/%Y"]}, "date_format"),
        (["1,783", "12"], {}, "decimal"),
        (["12,5", "NA"], {}, "decimal"),
        (["101,102,103", "104,105", "7"], {}, "decimal"),
        (["1.450", "87", "3.020"], {"delimiter": ";"}, "decimal"),
        (["1.450.000", "87"], {"delimiter": ";"}, "decimal"),
        (["1.450"], {"delimiter": ";", "types": {"v": float}}, "decimal"),
    ],
    ids=str,
)
def test_two_readings_are_refused(column, texts, options, option):
    with pytest.raises(InputError, match=f"line 2: the column 'v' has '{texts[0]}'.*`{option}`"):
        column(texts, **options)


def test_decimal_commas_in_one_column_put_the_points_of_another_in_doubt(tmp_path):
    source = open_csv(saved(tmp_path, "price\tsold\n12,5\t1.450\n"))
    with pytest.raises(InputError, match=r"'sold' has '1.450'.*`decimal`"):
        rows_of(source.only(["sold"]))


@pytest.mark.parametrize(
    ("usual", "late", "value"),
    [
        ("1", "NA", None),
        ("1.5", "nan", None),
        ("1", " 7", 7),
        ("1", "1,234", InputError),
        ("1,234,567", "1,5", InputError),
        ("13/01/2024", "01/13/2024", InputError),
        ("13/01/2024", "13/01/2024 10:00", InputError),
    ],
)
def test_a_value_beyond_the_sample(column, monkeypatch, usual, late, value):
    for name, size in {"_WHOLE_SAMPLE_SIZE": 0, "_HEADS_SIZE": 100, "_WINDOWS": 0}.items():
        monkeypatch.setattr(inputs, name, size)
    if value is InputError:
        with pytest.raises(InputError, match=f"line 62: the column 'v' has the value '{late}'"):
            column([usual] * 60 + [late])
    else:
        assert column([usual] * 60 + [late])[-1] == value


@pytest.mark.usefixtures("engine")
def test_an_ambiguous_column_matters_only_to_a_job_that_uses_it(tmp_path):
    (tmp_path / "in.csv").write_text('day,k,v,price\n1/2/2024,a,1,"1,783"\n3/4/2024,a,2,5\n')
    rows = unskew.read_csv(tmp_path)
    assert rows.aggregate("k", v=("v", "sum")).collect() == [{"k": "a", "v": 3}]
    assert rows.sort("v", descending=True).select("v").collect() == [{"v": 2}, {"v": 1}]
    for job in rows, rows.select("day"), rows.sort("day").select("k"):
        with pytest.raises(InputError, match="`date_format`"):
            job.collect()
    with pytest.raises(InputError, match="`decimal`"):
        rows.aggregate("k", total=("price", "sum")).collect()
