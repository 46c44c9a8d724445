"""Waits for Ray's calls by our own deadlines: Ray takes a minute to notice a frozen node."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, Protocol, TypeVar

from ray.exceptions import RayError, RayTaskError

from unskew.backends.ray.mirror import UnreachableError
from unskew.errors import Error

_POLL_S = 0.1

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


class RemoteCall(Protocol[Answer]):
    """Ray's `ObjectRef`, with the type of its value."""

    def future(self) -> Future[Answer]: ...


class RemoteMethod(Protocol[Arguments, Answer]):
    def remote(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> RemoteCall[Answer]: ...


def answer_to(call: RemoteCall[Answer], is_hopeless: Callable[[], bool]) -> Answer:
    """Raises `UnreachableError` if Ray fails the call, or once `is_hopeless` says to give up."""
    # Not `ray.get`: its time-out cancels the transfer of a large answer, which then starts again.
    answer = call.future()
    while not is_hopeless():
        try:
            return answer.result(_POLL_S)
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, Error) else error from None
        except RayError:
            break
        except TimeoutError:
            continue
    raise UnreachableError
