"""Converts between instants and the local times of a Spark session's time zone.

Arrow's kernels do that, but they know no daylight saving time after 2037. Python's `zoneinfo`
gives the offsets of those later times.
"""

import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Ambiguous = Literal["earliest", "latest"]
_EPOCH, _SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
_LATE_S = (datetime(2038, 1, 1) - _EPOCH) // _SECOND
# The calendar repeats after 400 years, so no time need come near the end of Python's.
_CYCLE_S = 146_097 * 86_400
_TICKS_PER_S = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_JAVA_OFFSET = re.compile(r"(?:UTC|GMT|UT)?([+-])(\d\d?):?(\d\d)?")


class SessionZone:
    def __init__(self, java_name: str) -> None:
        """Java also has names such as `GMT+8` and `Z`, and Arrow has only `+08:00` and `UTC`."""
        self._name = "UTC" if java_name in ("Z", "UT") else java_name
        if offset := _JAVA_OFFSET.fullmatch(java_name):
            self._name = f"{offset[1]}{offset[2]:0>2}:{offset[3] or '00'}"
        self._is_fixed = bool(offset) or self._name == "UTC"

    def to_local(self, instants: Any) -> Any:
        local = pc.local_timestamp(instants.cast(pa.timestamp(instants.type.unit, self._name)))
        return self._with_late_times(instants, local, self._shift_to_local)

    def to_instants(self, local: Any, ambiguous: Ambiguous) -> Any:
        """Raises `ArrowInvalid` for a time that the clocks skip."""
        instants = pc.assume_timezone(local, self._name, ambiguous=ambiguous)
        return self._with_late_times(local, instants, partial(self._shift_to_instant, ambiguous))

    def _with_late_times(self, given: Any, result: Any, shift_s: Callable[[int], int]) -> Any:
        counts, per_s = given.cast(pa.int64()), _TICKS_PER_S[given.type.unit]
        if self._is_fixed or (pc.max(counts).as_py() or 0) < _LATE_S * per_s:
            return result
        ticks, converted = (
            times.cast(pa.int64()).fill_null(0).to_numpy().copy() for times in (given, result)
        )
        is_late = ticks >= _LATE_S * per_s
        seconds = (ticks[is_late] // per_s - _LATE_S) % _CYCLE_S + _LATE_S
        distinct, indexes = np.unique(seconds, return_inverse=True)
        shifts = np.array(list(map(shift_s, distinct.tolist())), np.int64)
        converted[is_late] = ticks[is_late] + shifts[indexes] * per_s
        return pa.array(converted, result.type, mask=given.is_null().to_numpy(zero_copy_only=False))

    def _shift_to_local(self, instant_s: int) -> int:
        return _offset_s(datetime.fromtimestamp(instant_s, ZoneInfo(self._name)))

    def _shift_to_instant(self, ambiguous: Ambiguous, local_s: int) -> int:
        local = (_EPOCH + local_s * _SECOND).replace(tzinfo=ZoneInfo(self._name))
        before_s, after_s = (_offset_s(local.replace(fold=fold)) for fold in (0, 1))
        if before_s < after_s:
            raise pa.ArrowInvalid(f"the clocks of {self._name} skip {local:%m-%d %H:%M} that year")
        return -(before_s if ambiguous == "earliest" else after_s)


def _offset_s(moment: datetime) -> int:
    return (moment.utcoffset() or timedelta()) // _SECOND
