"""Takes down the caller's process as it is when a job is submitted."""

import os
import pickle
import sys
import time

from unskew.caller.environment import JobEnvironment
from unskew.caller.module_sources import imported_words, pickled_sources
from unskew.caller.module_values import pickled_values
from unskew.shuffle.pickling import Shipment

_INTERPRETER = os.urandom(8).hex()  # process ids are used again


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


def _decimal_context() -> bytes:
    """Empty if it is Python's default, which spares the workers an import."""
    if (decimal := sys.modules.get("decimal")) is None:
        return b""
    context = decimal.getcontext()
    terms = (
        context.prec,
        context.rounding,
        context.Emin,
        context.Emax,
        context.capitals,
        context.clamp,
    )
    traps = {signal.__name__ for signal, is_set in context.traps.items() if is_set}
    is_default = terms == (28, decimal.ROUND_HALF_EVEN, -999_999, 999_999, 1, 0)
    is_default &= traps == {"DivisionByZero", "InvalidOperation", "Overflow"}
    return b"" if is_default else pickle.dumps(context)
