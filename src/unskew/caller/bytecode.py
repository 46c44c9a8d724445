"""What a function's or a module's code names, read from its bytecode without running it."""

import dis
from collections.abc import Iterator
from types import CodeType


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """It, and the functions, classes and comprehensions inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_code(constant)


def all_names(code: CodeType) -> set[str]:
    """Those of attributes and imports too."""
    return {name for inner in nested_code(code) for name in inner.co_names}


def global_names(code: CodeType) -> set[str]:
    return {
        instruction.argval
        for inner in nested_code(code)
        for instruction in dis.get_instructions(inner)
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
