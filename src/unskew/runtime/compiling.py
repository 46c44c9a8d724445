"""Makes a data set ready to run, in the caller's process: lists its files and pickles the rest."""

import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from unskew.errors import ConfigError
from unskew.formats.listing import list_files
from unskew.operators.logical import Branch, Items, Limited, Origin, Text, all_branches
from unskew.operators.rows import RowOperation
from unskew.runtime.cargo import ItemBlock
from unskew.runtime.messages import Setting
from unskew.runtime.options import JobOptions
from unskew.runtime.program import Files, First, Program, Shipped, Step, Strand
from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.pickling import Shipment
from unskew.shuffle.spools import packed_blocks

_INTERPRETER = os.urandom(8).hex()  # process ids are used again


class Compilation:
    """It keeps alive the classes that the job's records may name, so it must outlive the job."""

    def __init__(self, branches: Sequence[Branch], options: JobOptions) -> None:
        self._options, self._shipment = options, Shipment()
        self._functions: list[Any] = []
        self._function_places: dict[int, int] = {}
        origins = {id(origin): origin for origin, _ in all_branches(branches)}
        self._origins = list(origins.values())
        self._origin_places = {identity: place for place, identity in enumerate(origins)}
        strands, compiled = self._strands(branches), list(map(self._compiled, self._origins))
        function = None
        if callable(options.partitioner):
            function = self._place_of(options.partitioner)
            options = options._replace(partitioner="function")
        closes = any(isinstance(row, RowOperation) and row.needs_closing for row in self._functions)
        self.program = Program(strands, compiled, options, function, closes)

    def cargo(self) -> Iterator[ItemBlock | Setting]:
        block_size = min(BLOCK_SIZE, self._options.split_size or BLOCK_SIZE)
        for place, origin in enumerate(self._origins):
            if isinstance(origin, Items):
                blocks = packed_blocks(iter(origin.items), block_size, self._shipment.dump_item)
                yield from (ItemBlock(place, *block) for block in blocks)
        try:
            functions = self._shipment.dump_functions(self._functions)
        except Exception as error:
            raise ConfigError(
                f"{self._unpicklable_name()} cannot be pickled for the workers: {error}; make "
                "such objects inside the function, or in the __init__ of a class with __call__"
            ) from None
        caller = f"{_INTERPRETER} {os.getpid()}"
        yield Setting(
            functions, caller, os.getcwd(), list(sys.path), list(sys.argv), dict(os.environ)
        )

    def _strands(self, branches: Sequence[Branch]) -> tuple[Strand, ...]:
        return tuple(
            Strand(self._origin_places[id(origin)], tuple(map(self._place_of, rows)))
            for origin, rows in branches
        )

    def _compiled(self, origin: Origin) -> Files | Shipped | Step | First:
        if isinstance(origin, Text):
            return Files(origin, list_files(origin.patterns))
        if isinstance(origin, Items):
            return Shipped()
        if isinstance(origin, Limited):
            return First(self._strands(origin.branches), origin.most)
        shuffle, partitioner = origin.operation, self._options.partitioner
        if shuffle.is_sort and partitioner not in ("auto", "range"):
            raise ConfigError(
                f"sort needs the partitioner 'auto' or 'range', not "
                f"{partitioner!r}, which scatters the keys"
            )
        traits = shuffle.is_sort, shuffle.descending, shuffle.is_divisible, shuffle.has_merge
        return Step(self._strands(origin.branches), self._place_of(shuffle), shuffle.name, *traits)

    def _place_of(self, function: object) -> int:
        if id(function) not in self._function_places:
            self._function_places[id(function)] = len(self._functions)
            self._functions.append(function)
        return self._function_places[id(function)]

    def _unpicklable_name(self) -> str:
        for operation in self._functions:
            for function in _functions_of(operation):
                try:
                    Shipment().dump_functions(function)
                except Exception:
                    return f"the function {getattr(function, '__qualname__', function)!r}"
        return "a function"


def _functions_of(operation: Any) -> list[Any]:
    if isinstance(operation, RowOperation):
        return [operation.function]
    return [operation] if callable(operation) else list(filter(callable, vars(operation).values()))
