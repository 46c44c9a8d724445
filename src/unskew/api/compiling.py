"""Makes a data set ready to run, in the caller's process: lists its files and pickles the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from unskew.caller.environment import JobEnvironment
from unskew.caller.snapshot import callers_environment
from unskew.driver.job_payload import ItemBlock
from unskew.errors import ConfigError, depth_errors
from unskew.operators.recipes import ListedRow, ListedShuffle, ShuffleSpec
from unskew.operators.rows import RowOperation, needs_closing
from unskew.operators.shuffles import ShuffleOperator
from unskew.operators.whole_tasks import TaskRow
from unskew.plan import logical, program
from unskew.plan.logical import Branch, Origin, all_origins
from unskew.plan.options import JobOptions
from unskew.plan.program import Compiled, Destination, Program, Strand
from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.pickling import Shipment
from unskew.shuffle.spools import packed_blocks
from unskew.storage.input_files import InputFile
from unskew.storage.listing import list_files

_TABLE_BLOCK_SIZE = 1 << 18
# The others change neither what a part holds nor where it ends.
_PLAN_OPTIONS = ("partitioner", "reducers", "split_size", "sample_ratio")


class Compilation:
    """It keeps alive the classes that the job's records may name, so it must outlive the job."""

    def __init__(
        self,
        branches: Sequence[Branch],
        options: JobOptions,
        destination: Destination,
        cached: Mapping[str, Mapping[type, bytes]],
    ) -> None:
        """`cached` has the classes that the records of each stored cache may name."""
        if options.resume:
            if destination.kind not in ("lines", "table files"):
                raise ConfigError("resume needs an output folder, beside which it keeps its parts")
            cached = {}  # which the next run would not have, or not in the same pieces
        self._options, self._shipment, self._cached = options, Shipment(options.resume), cached
        self.classes = self._shipment.classes
        self._input_files: list[InputFile] = []
        self._listings: list[list[InputFile]] = []
        self._functions: list[Any] = []
        self._function_places: dict[int, int] = {}
        self._has_tables = destination.kind not in ("records", "lines", "blocks")
        self._origins = all_origins(branches, cached)
        self._origin_places = {id(origin): place for place, origin in enumerate(self._origins)}
        strands, compiled = self._strands(branches), list(map(self._compiled, self._origins))
        function = None
        if callable(options.partitioner):
            function = self._place_of(options.partitioner)
            options = options._replace(partitioner="function")
        closes = any(map(needs_closing, self._functions))
        self.program = Program(
            strands, compiled, destination, options, function, closes, self._input_files
        )
        self.schema = self._foreseen_schema() if self._has_tables else None
        if options.resume:
            self.program = self.program._replace(identity=self._identity())

    def _identity(self) -> dict[str, dict[str, str]]:
        from unskew.caller import identity

        files = {f"the file {f.path!r}": f"{f.size} {f.modified_ns}" for f in self._input_files}
        steps: list[Any] = [self.program.strands, self.program.destination]
        for place, origin in enumerate(self._origins):
            step, name = self.program.origins[place], f"the data of step {place + 1}"
            if isinstance(origin, logical.Items):
                files[name] = identity.digest_of_items(origin.items)
            elif isinstance(origin, logical.OwnTable):
                files[name] = identity.digest_of_blocks(block for block, _ in _blocks(origin))
            if isinstance(step, program.Files | program.TableFiles):
                steps.append(origin[1:])
            else:
                steps.append(step.strands if isinstance(step, program.Kept) else step)
        paths = [[file.path for file in listing] for listing in self._listings]
        files["the order of the files, or the step that reads each,"] = identity.digest_of(paths)
        code = {}
        for place, operation in enumerate(self._functions):
            names = (getattr(f, "__qualname__", type(f).__name__) for f in _functions_of(operation))
            name = f"function {place + 1} ({', '.join(names)}), with the values that it uses,"
            try:
                code[name] = identity.digest_of(operation)
            except Exception as error:
                raise ConfigError(f"{name} cannot be pickled: {error}") from None
        code["the order or the arguments of its steps"] = identity.digest_of(steps)
        options = {f"`{name}`": repr(getattr(self.program.options, name)) for name in _PLAN_OPTIONS}
        caller = identity.caller_state(self._functions)
        return {"input": files, "options": options, "code": code, **caller}

    def _foreseen_schema(self) -> Any:
        from unskew.plan.schema_inference import foreseen_schema

        with depth_errors():
            return foreseen_schema(self.program)

    def payload(self) -> Iterator[ItemBlock | JobEnvironment]:
        block_size = min(BLOCK_SIZE, self._options.split_size or BLOCK_SIZE)
        for place, origin in enumerate(self._origins):
            if isinstance(origin, logical.Items):
                blocks = packed_blocks(iter(origin.items), block_size, self._shipment.dump_item)
                yield from (ItemBlock(place, *block) for block in blocks)
            elif isinstance(origin, logical.OwnTable):
                yield from (ItemBlock(place, *block) for block in _blocks(origin))
        try:
            functions = self._shipment.dump_functions(self._functions)
        except Exception as error:
            raise ConfigError(
                f"{self._unpicklable_name()} cannot be pickled for the workers: {error}; make "
                "such objects inside the function, or in the __init__ of a class with __call__"
            ) from None
        yield callers_environment(functions, self._shipment)

    def _strands(self, branches: Sequence[Branch]) -> tuple[Strand, ...]:
        return tuple(
            Strand(self._origin_places[id(origin)], tuple(map(self._row, rows)))
            for origin, rows in branches
        )

    def _row(self, row: Any) -> Any:
        if not isinstance(row, RowOperation):
            return self._plain(row)
        return (TaskRow if row.kind == "task" else ListedRow)(self._place_of(row))

    def _plain(self, step: Any) -> Any:
        """A step on tables, with places in the stead of its functions."""
        self._has_tables = True
        return replace(step, functions=tuple(map(self._place_of, step.functions)))

    def _compiled(self, origin: Origin) -> Compiled:
        match origin:
            case logical.Text():
                return program.Files(origin, self._listed(origin.patterns))
            case logical.FileTasks(pieces):
                self._input_files += dict.fromkeys(piece.file for piece in pieces)
                return origin
            case logical.TableRead(patterns, opener):
                return program.TableFiles(opener(self._listed(patterns)))
            case logical.Items():
                return program.Shipped()
            case logical.OwnTable(table):
                return program.Shipped(table.schema)
            case logical.Limited(branches, most, is_table):
                return program.First(self._strands(branches), most, is_table)
            case logical.United(branches):
                return program.Union(self._strands(branches))
            case logical.Cached(branches, token):
                self.classes.update(self._cached.get(token, {}))
                return program.Kept(() if token in self._cached else self._strands(branches), token)
            case logical.Shuffled(sides, operation):
                return program.Step(tuple(map(self._strands, sides)), self._spec(operation))

    def _listed(self, patterns: Sequence[str]) -> list[InputFile]:
        files = list_files(patterns)
        self._input_files += files
        self._listings.append(files)
        return files

    def _spec(self, operation: ShuffleOperator | ShuffleSpec) -> ShuffleSpec:
        partitioner = self._options.partitioner
        if operation.is_sort and partitioner not in ("auto", "range"):
            raise ConfigError(
                f"sort needs the partitioner 'auto' or 'range', not "
                f"{partitioner!r}, which scatters the keys"
            )
        if isinstance(operation, ShuffleOperator):
            return ListedShuffle(self._place_of(operation), operation)
        return self._plain(operation) if operation.gives_tables else operation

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


def _blocks(origin: logical.OwnTable) -> Iterator[tuple[bytes, int]]:
    from unskew.shuffle.tables.spools import evened, table_block

    return ((table_block(own), len(own)) for own in evened([origin.table], _TABLE_BLOCK_SIZE))


def _functions_of(operation: Any) -> list[Any]:
    if isinstance(operation, RowOperation):
        return [operation.function]
    return [operation] if callable(operation) else list(filter(callable, vars(operation).values()))
