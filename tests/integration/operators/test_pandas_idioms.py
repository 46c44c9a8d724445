"""Pasted functions against plain pandas, on seeded frames with and without nulls."""

import pandas as pd
import pyarrow as pa
import pytest

import unskew
from tests.support.pandas_idioms import IDIOMS, by_key, pandas_answer, random_frame

pytestmark = [pytest.mark.usefixtures("engine"), pytest.mark.filterwarnings("ignore")]

# Its column has a count above some times, and no one type holds both.
REFUSED = {"describe everything": "give it one type"}


def source(seed, folder):
    """A data set, and the frame that pandas would have of it."""
    frame = random_frame(seed, has_nulls=seed % 4 > 0)
    if seed % 4 == 2:
        frame.to_parquet(path := folder / "a.parquet", row_group_size=40)
        return unskew.read_parquet(path), pd.read_parquet(path)
    if seed % 4 == 3:  # whose integers have nulls, which NumPy's cannot
        table = pa.Table.from_pandas(frame)
        for name in "k", "n":
            place = table.schema.get_field_index(name)
            table = table.set_column(place, name, table[name].cast(pa.int32()))
        return unskew.from_arrow(table), table.to_pandas()
    return unskew.from_arrow(frame), frame


@pytest.mark.parametrize("name", IDIOMS)
def test_an_idiom_gives_what_it_gives_in_pandas(name, frame_seed, tmp_path):
    (data, frame), idiom = source(frame_seed + list(IDIOMS).index(name), tmp_path), IDIOMS[name]
    job = data.map_groups("k", idiom, format="pandas")
    if name in REFUSED:
        with pytest.raises(unskew.RecordError, match=REFUSED[name]):
            job.collect()
    else:
        assert by_key(job.collect(reducers=1)) == pandas_answer(frame, idiom)
