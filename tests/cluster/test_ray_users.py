"""A node that runs under another user than the driver."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

import unskew
from tests.support.processes import output_of, wait_until

NODE = 4242
# As `Cluster.add_node` does it, which keeps the node on loopback.
_JOIN = """
import sys
from ray._private.node import Node
from ray._private.parameter import RayParams
ports = {"min_worker_port": 0, "max_worker_port": 0, "node_manager_port": 0}
size = {"num_cpus": 1, "object_store_memory": 100 << 20, "resources": {"other": 1}}
params = RayParams(gcs_address=sys.argv[1], include_log_monitor=False, **ports, **size)
params.dashboard_agent_listen_port = None
node = Node(params, head=False)
sys.stdin.read()
"""

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("setpriv"), reason="it needs root, and setpriv"
)


@pytest.fixture
def shared():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@contextlib.contextmanager
def node_under(user, cluster):
    """It may read everything, since Python itself may lie in root's home."""
    import ray

    home = Path(tempfile.mkdtemp(dir=cluster.home))
    os.chown(home, user, user)
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # as in `ray_cluster`
    for path in cluster.home.glob("ray/**/*"):  # the nodes of one machine share Ray's own files
        if not path.is_symlink():
            with contextlib.suppress(FileNotFoundError):
                os.chown(path, user, user)
    rights = [f"--{kind}-caps=+dac_read_search" for kind in ("inh", "ambient")]
    command = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups", *rights]
    command += [sys.executable, "-c", _JOIN, cluster.address[4:]]
    environment = os.environ | {"HOME": str(home), "TMPDIR": str(home)}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, umask=0o077) as node:
        try:
            wait_until(lambda: node.poll() is not None or "other" in ray.cluster_resources())
            assert node.poll() is None
            yield
        finally:
            for process in *psutil.Process(node.pid).children(recursive=True), node:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()


@pytest.mark.stress
def test_it_writes_outputs_that_belong_to_the_driver(shared_ray, shared):
    out, table = shared / "out", pa.table({"k": ["a", "b"], "n": [1, 2]})
    shared_ray.cluster.restore(0)
    with (
        node_under(NODE, shared_ray.cluster),
        unskew.Engine(address=shared_ray.cluster.address, workers=1),
    ):
        users = unskew.from_items(range(3)).map(lambda _: os.getuid())
        users.write_text(out)
        assert output_of(out) == b"4242\n" * 3
        for part in out.glob("part-*"):
            part.chmod(0o600)
        users.sort().write_text(out, overwrite=True, resume=True)
        assert output_of(out) == b"4242\n" * 3
        assert {part.stat().st_mode & 0o777 for part in out.glob("part-*")} == {0o600}
        for _ in range(2):
            unskew.from_arrow(table).write_parquet(shared / "t", partition_by="k", mode="append")
        assert unskew.read_parquet(shared / "t").count() == 4
    assert sorted(os.listdir(shared)) == ["out", "t"]
    assert {path.stat().st_uid for path in shared.rglob("*")} == {0}


@pytest.mark.stress
def test_it_may_join_in_the_middle_of_a_job(shared_ray, shared):
    def user(_):
        if os.getuid() == 0:
            (shared / "begun").touch()
            time.sleep(600)
        return os.getuid()

    shared_ray.cluster.restore(1)
    shared_ray.cluster.wait_for_cores(1)
    with unskew.Engine(address=shared_ray.cluster.address) as engine:
        run = unskew.from_items([0]).map(user).write_text(shared / "out", wait=False)
        wait_until((shared / "begun").exists)
        with node_under(NODE, shared_ray.cluster):
            wait_until(lambda: engine._backend.workers == 2, timeout_s=60)
            shared_ray.cluster.restore(0)
            run.wait()
    assert output_of(shared / "out") == b"4242\n"
