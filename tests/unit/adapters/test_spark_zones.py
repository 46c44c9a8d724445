"""A session's local times agree with Python's, in any year and under Java's names of zones."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from unskew.adapters.spark.zones import SessionZone

INSTANT = pa.timestamp("us", "UTC")


@pytest.mark.parametrize("name", ["America/New_York", "Australia/Sydney"])
@pytest.mark.parametrize("year", [2037, 2040, 2900])
def test_every_hour_of_a_year(name, year):
    start = datetime(year, 1, 2, microsecond=1, tzinfo=UTC)
    instants = [start + timedelta(hours=hours) for hours in range(366 * 24)]
    zone, local = SessionZone(name), [each.astimezone(ZoneInfo(name)) for each in instants]
    naive = zone.to_local(pa.chunked_array([instants, [None]], INSTANT))
    assert naive.to_pylist() == [*(each.replace(tzinfo=None) for each in local), None]
    for fold, ambiguous in enumerate(["earliest", "latest"]):
        expected = [each.replace(fold=fold).astimezone(UTC) for each in local]
        assert zone.to_instants(naive, ambiguous).cast(INSTANT)[:-1].to_pylist() == expected


def test_the_last_day_and_a_skipped_hour():
    zone, last = SessionZone("Australia/Sydney"), pa.array([datetime.max], pa.timestamp("us"))
    instants = zone.to_instants(last, "latest")
    assert instants.cast(INSTANT)[0].as_py().hour == 12
    assert zone.to_local(instants) == last
    with pytest.raises(pa.ArrowInvalid, match="skip 10-07 02:30"):
        zone.to_instants(pa.array([datetime(2040, 10, 7, 2, 30)]), "latest")


@pytest.mark.parametrize(
    ("name", "minutes"), [("GMT+8", 480), ("UTC+05:30", 330), ("-0330", -210), ("Z", 0)]
)
def test_javas_names_of_offsets(name, minutes):
    noon = datetime(2040, 7, 1, 12)
    local = SessionZone(name).to_local(pa.array([noon], INSTANT))
    assert local.to_pylist() == [noon + timedelta(minutes=minutes)]
