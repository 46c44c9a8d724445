"""Tells from an error's text that a store is busy or failing, and waits for a busy one."""

import re
import time
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec, TypeVar

from unskew.errors import Error

_BUSY_S = 60  # how long a store may go on asking us to slow down
# A failed flush is a refusal that did not fit the buffer of a tiny object, and so lost its cause.
_BUSY = (
    r"AWS Error (SLOW_DOWN|SERVICE_UNAVAILABLE|THROTTLING|\w+ \(HTTP status (429|503)"
    r"|.*Failed to flush response)"
    r"|status code: (429|503)"  # as obstore words it
)
_FAILING = r"AWS Error (NETWORK_CONNECTION|INTERNAL_FAILURE|REQUEST_TIMEOUT|\w+ \(HTTP status 5)"

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def is_outage(error: Exception) -> bool:
    return bool(re.search(f"{_BUSY}|{_FAILING}", str(error)))


def retried_while_busy(request: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """More of pyarrow's own retries would also delay the news of a wrong address."""

    @wraps(request)
    def retrying(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> _Result:
        deadline_s, pause_s = time.monotonic() + _BUSY_S, 0.05
        while True:
            try:
                return request(*arguments, **options)
            except Error as error:
                if not re.search(_BUSY, str(error)) or time.monotonic() > deadline_s:
                    raise
            time.sleep(pause_s := min(2 * pause_s, 5))

    return retrying
