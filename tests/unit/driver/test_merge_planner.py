"""Where runs are merged once their node is lost, and how the merged runs are numbered."""

from types import SimpleNamespace

import pytest

from unskew.driver.files import ScratchFiles
from unskew.driver.merge_planner import MergePlanner
from unskew.shuffle.runs import RunFile, SortedRun
from unskew.worker.shuffle_writer import ShuffleSize, ToRuns
from unskew.worker.spills import Spill, StoredSpill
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


@pytest.mark.parametrize("is_stitched", [False, True])
def test_origins_follow_the_input_even_if_a_stitch_comes_between_maps_that_were_numbered(
    is_stitched,
):
    def mapped(rank, *spills):
        ran = Pipeline(None, (), ToRuns(None, None, 16, "", size=ShuffleSize(2, 1000, 2, 2)))
        result = TaskResult(read=None, written=list(spills))
        return SimpleNamespace(rank=rank, commit=SimpleNamespace(ran=ran), result=result)

    def spill(path):
        return Spill(SortedRun(RunFile(path, None), *[[]] * 6), 0, [], 0)

    merges = MergePlanner(ScratchFiles(2), 1 << 20, None, first_origin=10)
    maps = [mapped((n,), *[StoredSpill(f"run-{n}", 90, 100, 0)] * 2) for n in range(2)]
    assert not [merge for task in reversed(maps) for merge in merges.after(task, 0.5)]
    [merge] = merges.last()
    merges.prepare(maps)
    merges.note(SimpleNamespace(commit=SimpleNamespace(ran=merge.work), result=spill("m")), False)
    if is_stitched:
        maps.insert(1, mapped((0,), spill("stitch")))

    origins = [list(each.run.file.spills) for each in merges.numbered(maps)]
    assert origins == ([[10, 11, 13, 14], [12]] if is_stitched else [[10, 11, 12, 13]])
