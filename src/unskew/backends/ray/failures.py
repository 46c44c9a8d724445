"""Rewords a node's failure for the caller, with the caller's own paths and the node's name."""

from dataclasses import replace

from unskew.backends.ray.client import HostClient
from unskew.backends.ray.shipping import with_callers_paths
from unskew.errors import InputError, StorageError
from unskew.node.protocol import Done
from unskew.operators.failures import Failure
from unskew.worker.sinks import Spooled
from unskew.worker.tasks import TaskResult


def with_reworded_failure(done: Done, client: HostClient) -> Done:
    """A task of `limit` returns its failure with the records before it."""
    result = done.result
    if isinstance(result, TaskResult) and isinstance(spooled := result.written, Spooled):
        failure = spooled.failure and reworded(spooled.failure, client)
        return replace(done, result=replace(result, written=replace(spooled, failure=failure)))
    return done


def reworded(failure: Failure, client: HostClient) -> Failure:
    text = failure.message
    for environment in client.jobs.values():
        text = with_callers_paths(text, environment, client.root)
    location = f" (on {client})" if failure.kind in (InputError, StorageError) else ""
    return failure._replace(message=text + location)
