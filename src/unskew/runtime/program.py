"""A job made ready to run: its files listed, its items spooled, its functions pickled."""

from collections.abc import Sequence
from typing import Any

from unskew.errors import ConfigError
from unskew.formats.listing import InputFile, list_files
from unskew.formats.splits import whole
from unskew.operators.logical import Branch, Items, Origin, Shuffled, Text, all_branches
from unskew.operators.rows import RowOperation
from unskew.runtime.options import JobOptions
from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.pickling import Shipment
from unskew.shuffle.spools import Spool, write_spool


class Program:
    def __init__(self, branches: Sequence[Branch], options: JobOptions) -> None:
        self.branches, self.options = branches, options
        self._functions: list[Any] = []
        self._places: dict[int, int] = {}
        self._files: dict[int, list[InputFile]] = {}
        self._items: dict[int, Items] = {}
        self._spools: dict[int, Spool] = {}
        for origin, rows in all_branches(branches):
            for row in rows:
                self._add(row)
            if isinstance(origin, Text) and id(origin) not in self._files:
                self._files[id(origin)] = list_files(origin.patterns)
            elif isinstance(origin, Items):
                self._items[id(origin)] = origin
            elif isinstance(origin, Shuffled):
                if origin.operation.is_sort and options.partitioner not in ("auto", "range"):
                    raise ConfigError(
                        f"sort needs the partitioner 'auto' or 'range', not "
                        f"{options.partitioner!r}, which scatters the keys"
                    )
                self._add(origin.operation)
        if callable(options.partitioner):
            self._add(options.partitioner)

    @property
    def input_paths(self) -> list[str]:
        return [file.path for files in self._files.values() for file in files]

    @property
    def needs_closing(self) -> bool:
        return any(isinstance(row, RowOperation) and row.needs_closing for row in self._functions)

    def place_of(self, function: object) -> int:
        return self._places[id(function)]

    def files_of(self, text: Text) -> list[InputFile]:
        return self._files[id(text)]

    def spool_of(self, items: Items) -> Spool:
        return self._spools[id(items)]

    def weight_of(self, origin: Origin) -> int:
        if isinstance(origin, Text):
            return sum(whole(file).weight for file in self.files_of(origin))
        return self.spool_of(origin).size if isinstance(origin, Items) else 0

    def ship(self, folder: str) -> bytes:
        """Writes the items into `folder`, and returns the pickle of the functions."""
        self._shipment = Shipment()  # keeps the job's classes alive
        block_size = min(BLOCK_SIZE, self.options.split_size or BLOCK_SIZE)
        for place, (identity, origin) in enumerate(self._items.items()):
            self._spools[identity] = write_spool(
                f"{folder}/items-{place}", iter(origin.items), block_size, self._shipment.dump_item
            )
        try:
            return self._shipment.dump_functions(self._functions)
        except Exception as error:
            raise ConfigError(
                f"{self._unpicklable_name()} cannot be pickled for the workers: {error}; make "
                "such objects inside the function, or in the __init__ of a class with __call__"
            ) from None

    def _add(self, function: object) -> None:
        if id(function) not in self._places:
            self._places[id(function)] = len(self._functions)
            self._functions.append(function)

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
