"""`Dataset.schema`. Where the data decides a schema, the job that finds it runs only once."""

import contextlib
import os
from weakref import WeakKeyDictionary

import pyarrow as pa

from unskew.api.actions import Action, compiled
from unskew.api.compiling import Compilation
from unskew.api.loops import LoopVariables
from unskew.api.one_pass import require_inputs_written
from unskew.api.run import Run
from unskew.api.tables import delivered_table, shown_schema
from unskew.operators.writes import CollectSchema
from unskew.plan.nodes import PlanNode

# Each schema that a job found, with the fingerprint of that job.
_found: WeakKeyDictionary[PlanNode, tuple[object, pa.Schema]] = WeakKeyDictionary()


def schema_of(node: PlanNode, variables: LoopVariables) -> pa.Schema:
    action = Action.of(PlanNode.of(CollectSchema(), node), variables, None, {})
    require_inputs_written(action)
    compilation = compiled([action], action.options)
    if (inferred := compilation.schemas[0]) is not None:
        return shown_schema(inferred)
    fingerprint = _fingerprint(compilation)
    if node not in _found or _found[node][0] != fingerprint:
        run = Run(action.options, action.engine._submit(compilation, []))
        _found[node] = fingerprint, delivered_table(run.wait()._job.records).schema
    return _found[node][1]


def _fingerprint(compilation: Compilation) -> object:
    """It changes with the files, the functions and what they read, as the schema may."""
    with contextlib.suppress(Exception):  # the job then runs each time, and reports a real fault
        return compilation.identity(), dict(os.environ)
    return object()
