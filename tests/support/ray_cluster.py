"""A private Ray cluster on loopback, in a process of its own, whose nodes can be harmed.

Ray's defaults would contact outside hosts. `ENVIRONMENT` and a private home turn all of that off.
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from tests.support.processes import wait_until
from tests.support.programs import RAY

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # which on Linux too means loopback only
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": os.urandom(16).hex(),
}


class RayCluster:
    """Its head has no cores. Each node has a scratch folder of its own, which `TMPDIR` names."""

    def __init__(self, home, process):
        self.home, self._process = home, process
        self.address = f"ray:{self._ask()}"
        self.raylets, self.live = {}, set()

    def _ask(self, *request):
        if request:
            print(json.dumps(request), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def add_node(self, cores=1, gpus=0):
        """Returns its name, which its workers find in `UNSKEW_TEST_NODE`."""
        name = f"n{len(self.raylets)}"
        (self.home / name).mkdir()
        self.raylets[name] = self._ask(cores, name, gpus)
        self.live.add(name)
        return name

    def restore(self, count=3):
        """Back to this many nodes."""
        while len(self.live) > count:
            self.kill(max(self.live))
        while len(self.live) < count:
            self.add_node()

    def wait_for_cores(self, count):
        """Until Ray knows that the last engine has released them, and that new nodes have come."""
        from ray._private.state import available_resources_per_node

        def free_cores():
            free = available_resources_per_node().values()
            return sum(
                resources.get("CPU", 0) for resources in free if self.live & resources.keys()
            )

        wait_until(lambda: free_cores() >= count)

    def processes_of(self, name):
        raylet = psutil.Process(self.raylets[name])
        return [raylet, *raylet.children(recursive=True)]

    def kill(self, name):
        """As a machine fails: all its processes, and its disk."""
        _signal(self.processes_of(name), signal.SIGKILL)
        self.live.remove(name)
        shutil.rmtree(self.home / name, ignore_errors=True)

    @contextlib.contextmanager
    def frozen(self, name):
        processes = self.processes_of(name)
        _signal(processes, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal(processes, signal.SIGCONT)

    def scratch_files(self):
        return [path for name in self.live for path in (self.home / name).glob("unskew-*")]


def _signal(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


@contextlib.contextmanager
def ray_cluster(object_store_size=200 << 20):
    RAY.require()
    constants = sys.modules.get("ray._private.ray_constants")
    if constants is not None and constants.ENABLE_RAY_CLUSTER:
        raise RuntimeError("Ray was imported too early to be kept on loopback; import it later")
    # In /tmp, since the paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file, Ray probes the clouds' metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        os.environ.update(ENVIRONMENT, RAY_TMPDIR=home)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        environment = {**os.environ, "HOME": home}
        # -P, or the modules beside this one would hide those of the same names.
        command = [
            sys.executable,
            "-P",
            Path(__file__).with_name("ray_head.py"),
            str(object_store_size),
        ]
        with subprocess.Popen(command, env=environment, **pipes) as process:
            try:
                yield RayCluster(Path(home), process)
            finally:
                started = psutil.Process(process.pid).children(recursive=True)
                # The nodes first, so that their parent is still there to reap them.
                _signal(started, signal.SIGKILL)
                process.stdin.close()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(10)
                process.kill()
