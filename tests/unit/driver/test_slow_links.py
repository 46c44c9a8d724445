"""Which workers count as being behind a slow link, and what a map task then weighs."""

from types import SimpleNamespace

import pytest

from unskew.driver.channel import Submission
from unskew.driver.files import ClusterView, ScratchFiles
from unskew.driver.locality import with_locality
from unskew.driver.task_inputs import TaskInput

NODE_OF_WORKER = {0: 0, 1: 0, 2: 1, 3: 2}


@pytest.mark.parametrize(
    ("bytes_per_s", "slow_workers", "size"),
    [({}, 0, 0), ({0: 1}, 0, 0), ({0: 7, 1: 10, 2: 12}, 0, 0), ({0: 1, 1: 10, 2: 12}, 2, 500)],
)
def test_a_split_of_shared_storage_has_a_size_only_beside_a_slow_link(
    bytes_per_s, slow_workers, size
):
    cluster, split = ClusterView(NODE_OF_WORKER, bytes_per_s), SimpleNamespace(cost=500)
    placed = with_locality(
        Submission(work=None, cost=500), TaskInput(source=split), ScratchFiles(4), cluster
    )
    assert (cluster.slowly_linked, placed.size, placed.homes) == (slow_workers, size, ())
