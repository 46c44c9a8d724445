"""Where a map task's runs are merged, if its node was lost before its commit was handled."""

from types import SimpleNamespace

from unskew.driver.files import ScratchFiles
from unskew.driver.merge_planner import MergePlanner
from unskew.worker.shuffle_writer import ShuffleSize, ToRuns
from unskew.worker.spills import StoredSpill
from unskew.worker.tasks import Pipeline, TaskResult

DRIVER, SURVIVOR, SPILLS = -1, 1, 300


class LostFiles(ScratchFiles):
    """As a cluster's, whose module would import Ray before the tests have set it up."""

    are_replayed = False

    def holder_of(self, path):
        return SURVIVOR if self.are_replayed else DRIVER

    def is_lost(self, path):
        return not self.are_replayed


def test_runs_that_a_replay_has_made_again_are_merged_where_they_now_are():
    files = LostFiles(2)
    merges = MergePlanner(files, 1 << 20, None)
    spills = [StoredSpill(f"run-{n}", 90, 100, 0) for n in range(SPILLS)]
    ran = Pipeline(None, (), ToRuns(None, None, 16, "", size=ShuffleSize(2, 1000, 2, 2)))
    result = TaskResult(read=None, written=spills)
    task = SimpleNamespace(rank=(0,), commit=SimpleNamespace(ran=ran), result=result)

    [first] = merges.after(task, 0.5)
    assert not first.is_bound
    # That merge finds its runs lost, and the replay makes all those of the task.
    files.are_replayed = True
    [second] = merges.last()
    assert second.homes == (SURVIVOR,)
    assert [*first.work.sources, *second.work.sources] == spills
