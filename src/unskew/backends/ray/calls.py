"""Waits for Ray's calls by our own deadlines: Ray takes a minute to notice a frozen node."""

from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError

from unskew.backends.ray.mirror import UnreachableError
from unskew.errors import Error

_LOOK_S = 0.1


def answer_to(call: Any, is_hopeless: Callable[[], bool]) -> Any:
    while not is_hopeless():
        try:
            return ray.get(call, timeout=_LOOK_S)
        except GetTimeoutError:
            continue
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, Error) else error from None
        except RayError:
            break
    raise UnreachableError
