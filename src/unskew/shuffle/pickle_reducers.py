"""How to pickle the objects that cloudpickle refuses, or copies although a process has only one."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from types import FunctionType, SimpleNamespace
from typing import Any

from unskew.errors import ConfigError

CACHED_FUNCTION = type(functools.cache(abs))
# A copy of a global generator would give every worker the same draws.
_SINGLETONS = (("random", "_inst"), ("numpy.random.mtrand", "_rand"), ("os", "environ"))
_DISPATCHER_CODE = functools.singledispatch(abs).__code__  # type: ignore[attr-defined]


def reduce_special(obj: Any) -> Any:
    """What `reducer_override` should return, which for most objects is NotImplemented."""
    kind = type(obj)
    if kind is CACHED_FUNCTION and not is_importable(obj):
        attributes = {
            name: value for name, value in vars(obj).items() if name != "cache_parameters"
        }
        return _cached, (obj.__wrapped__, obj.cache_parameters()), attributes
    if kind is FunctionType and obj.__code__ is _DISPATCHER_CODE and not is_importable(obj):
        # The registry is state, because its functions may call the dispatcher.
        return functools.singledispatch, (obj.__wrapped__,), dict(obj.registry), None, None, _fill
    if kind is functools.cached_property:  # it holds a lock before Python 3.12
        return kind, (obj.func,), {"attrname": obj.attrname}
    if kind.__module__ in ("random", "numpy.random.mtrand") or obj is os.environ:
        for module, name in _SINGLETONS:
            if obj is getattr(sys.modules.get(module), name, None):
                return _singleton, (module, name)
        if kind.__name__ == "SystemRandom":
            return kind, ()
    # Spark's own pickles of these two work only on its executors.
    if kind.__name__ == "Broadcast" and kind.__module__.startswith("pyspark."):
        return SimpleNamespace, (), {"value": obj.value}
    if kind.__name__ == "Accumulator" and kind.__module__.startswith("pyspark."):
        raise ConfigError(
            "a function uses an accumulator of Spark's, which would count nothing here; call "
            "unskew.increment(name, n) instead, and read the total in the job's report"
        )
    return NotImplemented


def reduce_array(obj: Any, least_size: int) -> Any:
    """For those arrays that NumPy would copy into the pickle, and not give as a buffer."""
    is_array = type(obj) is getattr(sys.modules.get("numpy"), "ndarray", None)
    if not is_array or obj.nbytes < least_size or obj.dtype.hasobject:
        return None
    if obj.dtype.kind in "mM":
        return type(obj).view, (obj.view("i8"), obj.dtype)
    return None if obj.flags.forc else obj.copy().__reduce_ex__(5)


def is_generator(obj: object) -> bool:
    """Whether it is a random generator with a state, of Python's or of NumPy's."""
    return issubclass(type(obj), generator_types()) and type(obj).__name__ != "SystemRandom"


def generator_types() -> tuple[type, ...]:
    """Those of the libraries that are loaded."""
    python, numpy = sys.modules.get("random"), sys.modules.get("numpy.random")
    kinds: tuple[type, ...] = (python.Random,) if python else ()
    if numpy:
        kinds += numpy.Generator, numpy.RandomState, numpy.BitGenerator, numpy.SeedSequence
    return kinds


def is_importable(obj: Any) -> bool:
    """Whether a worker finds this function or class by its name."""
    module = getattr(obj, "__module__", "__main__")
    found: Any = None if module == "__main__" else sys.modules.get(module)
    for name in getattr(obj, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return found is obj


def _singleton(module: str, name: str) -> Any:
    return getattr(import_module(module), name)


def _cached(function: Callable[..., Any], parameters: Mapping[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _fill(dispatcher: Any, registry: Mapping[type, Callable[..., Any]]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)
