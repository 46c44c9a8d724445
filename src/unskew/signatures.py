"""The signatures of the user's functions, whose hints may name what only type checkers import."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

_OPTIONS: dict[str, Any] = {}
if sys.version_info >= (3, 14):  # which by default evaluates the hints now, and may raise NameError
    from annotationlib import Format

    _OPTIONS["annotation_format"] = Format.STRING


def signature_of(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature:
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_OPTIONS)
