"""The settings of Python and of libraries that can change a function's result.

Each is a dict of values by name, which can be read from its library and written to it. None of
this imports a library.
"""

import contextlib
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple, cast

from unskew.errors import ConfigError

Values = dict[str, Any]

_DECIMAL_RULES = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")
_DIALECT_RULES = ["delimiter", "doublequote", "escapechar", "lineterminator", "quotechar"]
_DIALECT_RULES += ["quoting", "skipinitialspace", "strict"]
_LOCALE_CATEGORIES = ("LC_COLLATE", "LC_CTYPE", "LC_MONETARY", "LC_NUMERIC", "LC_TIME")
_ENGINE_MODULES = re.compile(r"unskew\.|pyarrow\.pandas_compat")


class Setting(NamedTuple):
    read: Callable[[Any], Values]
    # It gets the library, and only the values that differ.
    write: Callable[[Any, Values], object]


def current_settings() -> dict[str, Values]:
    """By library, for those that are loaded."""
    found = {library: settings_of(library) for library in SETTINGS}
    return {library: values for library, values in found.items() if values}


def settings_of(library: str) -> Values:
    try:
        return SETTINGS[library].read(sys.modules[library])
    except (AttributeError, KeyError):  # it is not loaded, or one of the user's has its name
        return {}


def change_settings(library: str, wanted: Values) -> Values:
    """Returns the values that it replaced."""
    now = settings_of(library)
    changes = {name: value for name, value in wanted.items() if now.get(name) != value}
    if not (now and changes):
        return {}
    try:
        SETTINGS[library].write(sys.modules[library], changes)
    except Exception as error:
        raise ConfigError(
            f"a worker cannot take over the caller's settings of `{library}`, {changes}: {error}"
        ) from None
    return {name: now.get(name) for name in changes}


def _single(getter: str, setter: str) -> Setting:
    return Setting(
        lambda library: {setter: getattr(library, getter)()},
        lambda library, values: getattr(library, setter)(values[setter]),
    )


def _read_decimal(decimal: Any) -> Values:
    """Not the context's flags, which only record what has happened."""
    context = decimal.getcontext()
    traps = sorted(signal.__name__ for signal, is_set in context.traps.items() if is_set)
    return {name: getattr(context, name) for name in _DECIMAL_RULES} | {"traps": traps}


def _write_decimal(decimal: Any, values: Values) -> None:
    rules = _read_decimal(decimal) | values
    rules["traps"] = [getattr(decimal, name) for name in rules["traps"]]
    decimal.setcontext(decimal.Context(**rules))


def _read_csv(csv: Any) -> Values:
    dialects = {
        name: {rule: getattr(csv.get_dialect(name), rule) for rule in _DIALECT_RULES}
        for name in csv.list_dialects()
    }
    return {"field_size_limit": csv.field_size_limit(), "register_dialect": dialects}


def _write_csv(csv: Any, values: Values) -> None:
    values = _read_csv(csv) | values
    csv.field_size_limit(values["field_size_limit"])
    for name in csv.list_dialects():
        csv.unregister_dialect(name)
    for name, rules in values["register_dialect"].items():
        csv.register_dialect(name, **rules)


def _read_locale(locale: Any) -> Values:
    return {name: locale.setlocale(getattr(locale, name)) for name in _LOCALE_CATEGORIES}


def _write_locale(locale: Any, values: Values) -> None:
    for name, value in values.items():
        try:
            locale.setlocale(getattr(locale, name), value)
        except locale.Error:
            # Python takes this one from the login, so it may describe only the caller's machine.
            if name != "LC_CTYPE":
                raise


def _read_numpy(numpy: Any) -> Values:
    printing = numpy.get_printoptions()
    return {"seterr": numpy.geterr(), "seterrcall": numpy.geterrcall(), "printoptions": printing}


def _write_numpy(numpy: Any, values: Values) -> None:
    values = _read_numpy(numpy) | values
    numpy.seterr(**values["seterr"])
    numpy.seterrcall(values["seterrcall"])
    numpy.set_printoptions(**values["printoptions"])


def _pandas_options(options: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        if isinstance(value, dict):
            yield from _pandas_options(value, f"{prefix}{name}.")
        elif prefix != "plotting.":  # setting a back end imports it
            yield f"{prefix}{name}", value


def _write_pandas(pandas: Any, values: Values) -> None:
    with warnings.catch_warnings(action="ignore"):  # the caller has been told what is deprecated
        for name, value in values.items():
            with contextlib.suppress(pandas.errors.OptionError):  # another library's own
                pandas.set_option(name, value)


class _NamedCategory(type):
    """Stands for a warning's class in a filter, so that its library need not be imported."""

    def __subclasscheck__(cls, category: type) -> bool:
        return cls.__name__ in map(_category_name, category.__mro__)


def _category_name(category: type) -> str:
    is_stand_in = isinstance(category, _NamedCategory)
    return category.__name__ if is_stand_in else f"{category.__module__}.{category.__qualname__}"


class _DuringImport:
    """A filter's pattern. A worker imports late what the caller did before it set its filters."""

    # scikit-learn compiles each filter anew from this, around its tasks. It matches no message.
    pattern = "(?!)"

    def match(self, _: str) -> bool:
        frame: FrameType | None = sys._getframe()
        while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
            frame = frame.f_back
        return frame is not None


# These come before the caller's filters, which are not meant for the engine's own work.
_EXEMPTIONS = [
    ("ignore", _DuringImport(), Warning, None, 0),
    ("ignore", None, DeprecationWarning, _ENGINE_MODULES, 0),
    ("ignore", None, FutureWarning, _ENGINE_MODULES, 0),
]


def _read_warnings(warnings: Any) -> Values:
    """Only the filters that decide whether a warning is an error."""
    rules = [
        (action, message, _category_name(category), module, line)
        for action, message, category, module, line in warnings.filters
        if (action, message, category, module, line) not in _EXEMPTIONS
    ]
    while rules and rules[-1][0] != "error":
        rules.pop()
    return {"filters": rules}


def warn_of_everything() -> None:
    """In a worker, which leaves it to its caller's filters to ignore a deprecation."""
    deprecations = DeprecationWarning, PendingDeprecationWarning
    rules = [rule for rule in warnings.filters if rule[2] not in deprecations or rule[0] == "error"]
    cast(list[object], warnings.filters)[:] = [*_EXEMPTIONS, *rules]


def _write_warnings(warnings: Any, values: Values) -> None:
    old = len(_read_warnings(warnings)["filters"])
    others = [rule for rule in warnings.filters if rule not in _EXEMPTIONS][old:]
    rules = [
        (action, message, _NamedCategory(category, (Warning,), {}), module, line)
        for action, message, category, module, line in values["filters"]
    ]
    warnings.resetwarnings()  # which also forgets the warnings that were shown once
    warnings.filters.extend([*_EXEMPTIONS, *rules, *others])


SETTINGS = {
    "_locale": Setting(_read_locale, _write_locale),
    "calendar": _single("firstweekday", "setfirstweekday"),
    "csv": Setting(_read_csv, _write_csv),
    "decimal": Setting(_read_decimal, _write_decimal),
    "numpy": Setting(_read_numpy, _write_numpy),
    "pandas": Setting(lambda pandas: dict(_pandas_options(pandas.options.d)), _write_pandas),
    "sklearn": Setting(
        lambda sklearn: sklearn.get_config(), lambda sklearn, values: sklearn.set_config(**values)
    ),
    "socket": _single("getdefaulttimeout", "setdefaulttimeout"),
    "sys": _single("get_int_max_str_digits", "set_int_max_str_digits"),
    "warnings": Setting(_read_warnings, _write_warnings),
}
