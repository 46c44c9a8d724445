"""A stitch's output goes after all that came of the span with its key's first slice."""

from types import SimpleNamespace

from unskew.driver.task_inputs import TaskInput
from unskew.driver.task_runner import TaskRunner
from unskew.shuffle.spools import Spool
from unskew.worker.backlogs import BacklogSplit
from unskew.worker.shuffle_reader import ReduceSummary, Span
from unskew.worker.tasks import Pipeline, TaskResult

SPAN = Span(spec=None, catalog=None, bounds=None, prefix_size=0, folder="", cost=1)
BACKLOG = BacklogSplit(Spool.empty(""), False, ())


def task(name, source, read=None):
    ran, result = Pipeline(source, (), None), TaskResult(read=read, written=name)
    return SimpleNamespace(rank=(0,), commit=SimpleNamespace(ran=ran), result=result)


def test_a_stitch_and_its_backlog_follow_the_backlog_of_its_first_slices_span():
    divided = ReduceSummary(slices=((b"hot", Spool.empty("")),))
    tasks = [task("head", SPAN, divided), task("backlog", BACKLOG), task("tail", SPAN, divided)]
    merges = [task("stitch", None), task("its backlog", BACKLOG)]
    runner = SimpleNamespace(
        phases=SimpleNamespace(run=lambda *_: merges),
        _submission=lambda *_: None,
        _finishing=lambda stitches: [[each] for each in stitches],
    )
    ordered = TaskRunner._stitched(
        runner, [TaskInput(source=SPAN)], [(0, each) for each in tasks], None
    )
    names = [each.result.written for _, each in ordered]
    assert names == ["head", "backlog", "stitch", "its backlog", "tail"]
