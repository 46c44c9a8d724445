"""What the parts share: the cluster, the folders, and the checking of outputs."""

import os
import shutil
import tempfile
from collections.abc import Hashable
from contextlib import ExitStack
from pathlib import Path

import unskew
from benchmarks.outputs import Fingerprint
from benchmarks.processes import Failure
from tests.support.ray_cluster import ray_cluster

NODES = 3
# Ray Data shuffles through the object store, and would spill from a small one.
_OBJECT_STORE_SIZE = 1 << 30


class Bed:
    def __init__(self, data: Path, repeats: int, scale: float, cleanup: ExitStack) -> None:
        self.data, self.repeats, self.scale = data, repeats, scale
        data.mkdir(parents=True, exist_ok=True)
        folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="outputs-", dir=data))
        self._output = Path(folder, "output")
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.cluster = cleanup.enter_context(ray_cluster(_OBJECT_STORE_SIZE))
        self.cluster.restore(NODES)
        # Ray Data runs in this process, so it too gets the home that keeps Ray off the network.
        os.environ["HOME"] = str(self.cluster.home)
        import ray

        address = self.cluster.address.removeprefix("ray:")
        cleanup.enter_context(ray.init(address, logging_level="error", log_to_driver=False))

    def engine(self, memory: int | None = None) -> unskew.Engine:
        """On all the nodes."""
        self.cluster.wait_for_cores(NODES)
        return unskew.Engine(address=self.cluster.address, memory=memory)

    def new_output(self) -> Path:
        if self._output.is_dir():
            shutil.rmtree(self._output)
        self._output.unlink(missing_ok=True)
        return self._output

    def check(self, label: str, fingerprint: Fingerprint, answer: Hashable) -> None:
        if fingerprint(self._output) != answer:
            raise Failure(f"the output of {label} is wrong")
