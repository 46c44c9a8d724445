"""Ray's head, its nodes, a driver and an S3 server, each on a host of a private `network`.

The S3 server is their only shared storage. Functions that take a `Driver` run on that host.
"""

import contextlib
import subprocess
import sys
from pathlib import Path

import unskew
from tests.support.network import network
from tests.support.processes import wait_until
from tests.support.programs import RAY, S3_SERVER
from tests.support.ray_cluster import ENVIRONMENT
from tests.support.s3_server import BucketFolder, s3_server

_RAY_PORT = 6379
# Without the switch that keeps Ray on loopback, since no host has a route to the outside.
_ENVIRONMENT = {
    name: value
    for name, value in ENVIRONMENT.items()
    if name != "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"
} | {"RAY_TMPDIR": "/tmp/home", "RAY_worker_niceness": "0", "AWS_EC2_METADATA_DISABLED": "true"}

# These two are used on the hosts.
_kept = contextlib.ExitStack()
_drivers = []


class Driver:
    """What lasts on the driver's host from one call to the next."""

    def __init__(self, head, own_address, store, port):
        import ray

        ray.init(head, logging_level="error", log_to_driver=False, _node_ip_address=own_address)
        self.bucket, self._head = BucketFolder(port, store), head
        self.engine = self.run = None
        self.cleanup = contextlib.ExitStack()  # for what ends with the engine

    def start_engine(self, cores, settings):
        import ray

        self.cleanup.close()
        wait_until(lambda: ray.available_resources().get("CPU") == cores, timeout_s=90)
        engine = unskew.Engine(address=f"ray:{self._head}", **settings)
        self.engine = self.cleanup.enter_context(engine)
        wait_until(lambda: engine._backend.workers == cores, timeout_s=90)

    def clients(self):
        """The engine's, in the order in which their nodes joined."""
        return [client for client in self.engine._backend.files.clients.values() if client.workers]


class NetworkCluster:
    def __init__(self, network, nodes):
        self.network, self.nodes = network, nodes
        hosts = network.hosts
        head, store, driver = hosts["head"], hosts["store"], hosts["driver"]
        address = f"{head.address}:{_RAY_PORT}"
        store.begin(_start_store, store.address)
        role = ["--head", f"--port={_RAY_PORT}", "--include-dashboard=false"]
        head.call(_start_ray, head.address, 0, role)
        # In turn, since Ray gives a node only seconds to start, even on a busy machine.
        for name in "driver", *nodes:
            cores = int(name in nodes)
            hosts[name].call(_start_ray, hosts[name].address, cores, [f"--address={address}"])
        driver.call(_start_driver, address, driver.address, store.address, store.result())

    def on_driver(self, function, *arguments):
        return self.network.hosts["driver"].call(_with_driver, function, *arguments)

    def start_engine(self, **settings):
        """On all the nodes, in place of the last one."""
        self.on_driver(Driver.start_engine, len(self.nodes), settings)


def _start_ray(address, cores, role):
    # Without this file, Ray probes the clouds' metadata addresses.
    Path.home().joinpath("ray_bootstrap_config.yaml").write_text("{}")
    sizes = [f"--num-cpus={cores}", "--num-gpus=0", f"--object-store-memory={200 << 20}"]
    command = [sys.executable, "-m", "ray.scripts.scripts", "start", "--disable-usage-stats"]
    with open("ray.log", "w+") as log:
        arguments = [*role, *sizes, f"--node-ip-address={address}"]
        if subprocess.call([*command, *arguments], stdout=log, stderr=log):
            logs = [Path(log.name), *Path("ray").glob("session_latest/logs/raylet.*")]
            tails = "\n".join(f"{path}: {path.read_text()[-3000:]}" for path in logs)
            raise RuntimeError(f"Ray did not start:\n{tails}")


def _start_store(address):
    return _kept.enter_context(s3_server(address))


def _start_driver(*arguments):
    _drivers.append(Driver(*arguments))


def _with_driver(function, *arguments):
    return function(_drivers[0], *arguments)


@contextlib.contextmanager
def network_cluster(count=3):
    """Its nodes are n0, n1 and so on, and have one core each."""
    RAY.require()
    S3_SERVER.require()
    nodes = [f"n{number}" for number in range(count)]
    with network(["head", "store", "driver", *nodes], _ENVIRONMENT) as hosts:
        yield NetworkCluster(hosts, nodes)
