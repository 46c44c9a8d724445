"""Makes a plan ready to run, in the caller's process: lists its files and pickles the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from unskew.api.inputs import opened_read, with_filters_pushed
from unskew.api.lazy_imports import arrow_datasets, schema_inference, streams
from unskew.caller.blobs import BlobPacker
from unskew.caller.module_state import ModuleState
from unskew.caller.snapshot import callers_environment, own_environment
from unskew.driver.job_payload import DataBlock, JobPayload
from unskew.errors import ConfigError
from unskew.lazy import LazyModule
from unskew.operators.base import Operator
from unskew.operators.materialize import Persist
from unskew.operators.read_dataset import ReadDataset
from unskew.operators.read_files import ReadWholeFiles
from unskew.operators.reads import ReadArrow, ReadFiles, ReadFileTasks, ReadMemory
from unskew.operators.shuffle_spec import ShuffleSpec
from unskew.operators.user_objects import has_method
from unskew.operators.writes import WriteTable, WriteText
from unskew.plan.hot_keys import can_run
from unskew.plan.job_plan import JobPlan
from unskew.plan.nodes import Plan, PlanNode, in_order, rewritten
from unskew.plan.optimizer import optimized
from unskew.plan.options import JobOptions
from unskew.plan.rules.caches import skip_cached
from unskew.plan.stages import fuse_into_stages
from unskew.shuffle.blocks import BLOCK_SIZE
from unskew.shuffle.pickling import Shipment
from unskew.shuffle.spools import packed_blocks
from unskew.storage.input_files import InputFile
from unskew.storage.listing import list_files

if TYPE_CHECKING:
    import pyarrow as pa

    from unskew.caller import identity
else:
    identity = LazyModule("unskew.caller.identity")

# The others change neither what a part holds nor where it ends.
_PLAN_OPTIONS = ("partitioner", "reducers", "split_size", "sample_ratio")


class Compilation:
    """It keeps alive the classes that the job's records may name, so it must outlive the job."""

    def __init__(
        self, plan: Plan, options: JobOptions, cached: Mapping[str, Mapping[type, bytes]]
    ) -> None:
        """`cached` has the classes that the records of each stored cache may name."""
        if options.resume and not isinstance(plan[0].operator, WriteText | WriteTable):
            raise ConfigError("resume needs an output folder, beside which it keeps its parts")
        self._options, self._shipment, self._cached = options, Shipment(options.resume), cached
        self.classes = self._shipment.classes
        self.caches: set[str] = set()  # the tokens of those that it reads or fills
        self._listings: list[Sequence[InputFile]] = []
        self.functions: list[Any] = []
        self._slots: dict[int, int] = {}  # by the id of a function
        self._data: list[ReadMemory] = []  # by slot
        # A read that several nodes repeat is still listed, or shipped, only once.
        self._operators: dict[Operator, Operator] = {}
        plan = with_filters_pushed(optimized(skip_cached(plan, cached), options))
        plan = rewritten(plan, self._compiled)
        self.schemas: list[pa.Schema | None] = [None] * len(plan)  # of its ends, if they are known
        if any(node.is_table or isinstance(node.operator, WriteTable) for node in in_order(plan)):
            self.schemas = schema_inference.inferred_schemas(plan)
        function = self._slot_of(options.partitioner) if callable(options.partitioner) else None
        self.plan = JobPlan(
            graph=fuse_into_stages(plan),
            options=options if function is None else options._replace(partitioner="function"),
            partition_function=function,
            needs_closing=any(has_method(function, "close") for function in self.functions),
            input_files=[file for listing in self._listings for file in listing],
            libraries=tuple({name: 0 for n in in_order(plan) for name in n.operator.libraries}),
        )
        if options.resume:
            self.plan = replace(self.plan, identity=self.identity())

    def payload(self, is_inline: bool = False) -> JobPayload:
        """A job that runs in this very process calls `functions` themselves."""
        for slot, read in enumerate(self._data):
            for block, records in self._blocks(read):
                yield DataBlock(slot=slot, block=block, records=records)
        if is_inline:
            yield own_environment()
            return
        packer = BlobPacker()
        values = ModuleState(self.functions, self._shipment, packer).pickled()
        try:
            functions = self._shipment.dump_functions(self.functions)
        except ConfigError:
            raise
        except Exception as error:
            raise ConfigError(
                f"{self._unpicklable_name()} cannot be pickled for the workers: {error}; make "
                "such objects inside the function, or in the __init__ of a class with __call__"
            ) from None
        environment = callers_environment(packer.pack(functions), values, self._shipment)
        yield from packer.blobs(environment.caller)
        yield environment

    def identity(self) -> "identity.Identity":
        """What makes it the same job, in this process or in another."""
        files = {f"the file {f.path!r}": f"{f.size} {f.modified_ns}" for f in self.plan.input_files}
        for number, read in enumerate(self._data, 1):
            files[f"the data of input {number}"] = (
                identity.digest_of_blocks(block for block, _ in self._blocks(read))
                if isinstance(read, ReadArrow)
                else identity.digest_of_items(read.data)
            )
        paths = [[file.path for file in listing] for listing in self._listings]
        files["the order of the files, or the step that reads each,"] = identity.digest_of(paths)
        code = {}
        for number, function in enumerate(self.functions, 1):
            name = f"function {number} ({_name_of(function)}), with the values that it uses,"
            try:
                code[name] = identity.digest_of(function)
            except Exception as error:
                raise ConfigError(f"{name} cannot be pickled: {error}") from None
        numbers = {node: number for number, node in enumerate(in_order(self.plan.graph.ends))}
        steps = [(_arguments(n.operator), [numbers[i] for i in n.inputs]) for n in numbers]
        code["the order or the arguments of its steps"] = identity.digest_of(steps)
        options = {f"`{name}`": repr(getattr(self.plan.options, name)) for name in _PLAN_OPTIONS}
        caller = identity.caller_state(self.functions)
        return {"input": files, "options": options, "code": code, **caller}

    def _compiled(self, _: PlanNode, node: PlanNode) -> PlanNode:
        if node.operator not in self._operators:
            self._operators[node.operator] = self._for_the_driver(node.operator)
        return replace(node, operator=self._operators[node.operator])

    def _for_the_driver(self, operator: Operator) -> Operator:
        """With its files listed, and with slots in place of the user's functions and data."""
        match operator:
            case ReadWholeFiles(patterns=patterns):
                operator = operator.opened(files := list_files(patterns, reads_lines=False))
                self._listings.append(files)
            case ReadDataset():
                operator = arrow_datasets.listed(operator)
                self._listings.append(operator.files)
            case ReadFiles():
                self._listings.append((opened := opened_read(operator)).files)
                return opened
            case ReadFileTasks(ranges=ranges):
                self._listings.append(list(dict.fromkeys(each.file for each in ranges)))
            case ReadMemory():
                self._data.append(operator)
                return replace(operator, data=len(self._data) - 1)
            case Persist(token=token):
                self.classes.update(self._cached.get(token, {}))
                self.caches.add(token)
            case ShuffleSpec() if not can_run(operator, self._options):
                raise ConfigError(
                    f"sort needs the partitioner 'auto' or 'range', not "
                    f"{self._options.partitioner!r}, which scatters the keys"
                )
        slots = tuple(None if f is None else self._slot_of(f) for f in operator.functions)
        return replace(operator, functions=slots)

    def _slot_of(self, function: object) -> int:
        if id(function) not in self._slots:
            self._slots[id(function)] = len(self.functions)
            self.functions.append(function)
        return self._slots[id(function)]

    def _blocks(self, read: ReadMemory) -> Iterator[tuple[bytes, int]]:
        """Each with its number of records."""
        if isinstance(read, ReadArrow):
            return streams.blocks_of(read.data)
        block_size = min(BLOCK_SIZE, self._options.split_size or BLOCK_SIZE)
        return packed_blocks(iter(read.data), block_size, self._shipment.dump_item)

    def _unpicklable_name(self) -> str:
        for function in self.functions:
            try:
                Shipment().dump_functions(function)
            except Exception:
                return f"the function {getattr(function, '__qualname__', function)!r}"
        return "a function"


def _name_of(function: object) -> str:
    return str(getattr(function, "__qualname__", type(function).__name__))


def _arguments(operator: Operator) -> object:
    """Without what differs between two runs of one job. Files are compared by themselves."""
    if isinstance(operator, ReadFiles):
        return operator.without_files()
    if isinstance(operator, Persist):
        return Persist
    # These may change, as when a job that failed goes on with `rejects`.
    return replace(operator, step="", concurrency=None)
