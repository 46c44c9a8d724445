"""The mistakes of someone who comes from pandas end in an error that names the remedy."""

import pickle
import traceback

import pandas as pd
import pytest

import unskew

ENGINE_WORKERS = 1
FRAME = pd.DataFrame({"k": ["a", "a"], "x": [1, 2], "model": [pickle.dumps(len)] * 2})
ROWS = unskew.from_arrow(FRAME)


def last_line(fn, **options):
    with pytest.raises(unskew.UserCodeError) as caught:
        ROWS.map_groups("k", fn, **options).collect()
    return str(caught.value).splitlines()[-1]


@pytest.mark.parametrize(
    "fn",
    [lambda g: g.assign(y=1), lambda g: g["x"].mean(), lambda g: g[g["x"] > 0], lambda g: g[["x"]]],
)
def test_a_pandas_function_that_gets_an_arrow_table(engine, fn):
    assert 'format="pandas"' in last_line(fn)


@pytest.mark.parametrize(
    ("fn", "remedy"),
    [
        (lambda g, n: g.nlargest(n, "x"), "functools.partial"),
        (lambda g, column: g[column], "functools.partial"),
        (lambda g: g["model"].iloc[0].predict(g), "`objects`"),
        (lambda g: display(g), "`print`"),  # noqa: F821
    ],
)
def test_a_function_that_expects_another_call(engine, fn, remedy):
    assert remedy in last_line(fn, format="pandas")


def test_other_mistakes_get_no_remedy(engine):
    assert last_line(lambda g: g.num_rows.mean()).startswith("AttributeError")
    assert last_line(lambda key, g: g.y, format="pandas").startswith("AttributeError")


def test_the_names_of_pandas_lead_to_ours():
    with pytest.raises(AttributeError, match="use map_groups"):
        ROWS.groupby("k")
    with pytest.raises(AttributeError, match="from_arrow"):
        unskew.from_pandas(FRAME)
    with pytest.raises(AttributeError, match=r"no attribute 'other'$"):
        ROWS.other()


def test_a_frame_in_place_of_a_data_set():
    with pytest.raises(unskew.ConfigError, match="from_arrow"):
        ROWS.join(FRAME, "k")


def test_frames_as_records(engine):
    with pytest.raises(unskew.RecordError, match=r"pandas\.concat"):
        unskew.from_items([FRAME]).to_pandas()


def test_writing_twice_gives_a_short_traceback(engine, tmp_path):
    ROWS.write_parquet(tmp_path / "out")
    with pytest.raises(unskew.OutputError, match="overwrite") as caught:
        ROWS.write_parquet(tmp_path / "out")
    assert traceback.extract_tb(caught.tb)[-1].name == "start"


@pytest.mark.parametrize("method", ["to_arrow", "to_pandas", "to_polars"])
def test_records_that_are_not_dicts_are_refused_in_the_name_of_the_method_that_was_called(
    engine, method
):
    with pytest.raises(unskew.RecordError, match=f"^{method} needs a table"):
        getattr(unskew.from_items([1]), method)()
