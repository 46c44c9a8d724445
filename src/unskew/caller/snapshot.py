"""Takes down the caller's process as it is when a job is submitted."""

import os
import pickle
import sys
import time
from typing import TYPE_CHECKING

from unskew.caller.environment import JobEnvironment
from unskew.caller.module_sources import imported_words, pickled_sources
from unskew.caller.module_values import pickled_values
from unskew.shuffle.pickling import Shipment

if TYPE_CHECKING:
    from decimal import Context

_INTERPRETER = os.urandom(8).hex()  # process ids are used again
_DEFAULT_DECIMAL_RULES = {
    "prec": 28,
    "rounding": "ROUND_HALF_EVEN",
    "Emin": -999_999,
    "Emax": 999_999,
    "capitals": 1,
    "clamp": 0,
    "traps": ["DivisionByZero", "InvalidOperation", "Overflow"],
}


def callers_environment(functions: bytes, shipment: Shipment) -> JobEnvironment:
    words = set(imported_words(shipment.code))
    return JobEnvironment(
        functions=functions,
        caller=f"{_INTERPRETER} {os.getpid()}",
        folder=os.getcwd(),
        module_path=list(sys.path),
        arguments=list(sys.argv),
        variables=dict(os.environ),
        submitted_ns=time.time_ns(),
        sources=pickled_sources(words),
        values=pickled_values(),
        decimal_context=_decimal_context(),
        libraries=tuple(sorted(shipment.modules | words)),
    )


def decimal_rules(context: "Context") -> dict[str, object]:
    """Its settings. Its flags only record what has happened."""
    traps = sorted(signal.__name__ for signal, is_set in context.traps.items() if is_set)
    return {name: getattr(context, name) for name in _DEFAULT_DECIMAL_RULES} | {"traps": traps}


def _decimal_context() -> bytes:
    """Empty if it is Python's default, which spares the workers an import."""
    if (decimal := sys.modules.get("decimal")) is None:
        return b""
    context = decimal.getcontext()
    return b"" if decimal_rules(context) == _DEFAULT_DECIMAL_RULES else pickle.dumps(context)
