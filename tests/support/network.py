"""Hosts in namespaces of their own, on a network whose links can be cut and slowed.

    host: eth0 ---- a port of the bridge, in the switch's namespace ---- eth0 :host

A host has its own processes, name and /tmp, and a route to the other hosts alone. No namespace
has a name, and each ends with its first process, which ends when its input closes. So nothing is
added to this machine's own network, and nothing outlives this process, even if it is killed.
"""

import contextlib
import functools
import json
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import cloudpickle
import psutil

from tests.support.paths import ROOT

_TOOLS = ("ip", "tc", "unshare", "nsenter", "mount", "hostname")
_UNSHARE = ("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc")
# The shell stays as the first process, since that one must reap the orphans.
_BOOT = """
set -e
hostname "$NAME"
mount -t tmpfs tmp /dev/shm
for kept; do mkdir -p "/dev/shm/$kept"; mount --rbind "/tmp/$kept" "/dev/shm/$kept"; done
mount --move /dev/shm /tmp
mount -t tmpfs shm /dev/shm
mkdir /tmp/home; cd /tmp/home
printf %s "$HOSTS" > hosts; mount --bind hosts /etc/hosts
[ ! -e /etc/resolv.conf ] || mount --bind /dev/null /etc/resolv.conf
ip link set lo up
"$PYTHON" -m tests.support.network_host
"""
# A link passes this much at once, and queues for this long before it drops packets.
_BUCKET = "burst 16kb latency 25ms"


class Host:
    def __init__(self, name, address, process):
        self.name, self.address, self._process = name, address, process

    @functools.cached_property
    def pid(self):
        """Of a process in its namespaces."""
        self.call(os.getpid)
        return psutil.Process(self._process.pid).children()[0].pid

    def begin(self, function, *arguments):
        """Its calls run one after another, in one thread of one process."""
        pickle.dump(cloudpickle.dumps((function, arguments)), self._process.stdin)
        self._process.stdin.flush()

    def result(self):
        """Of the earliest call that was begun."""
        value, error = pickle.load(self._process.stdout)
        if error is not None:
            raise RuntimeError(f"on the host {self.name}:\n{error}")
        return value

    def call(self, function, *arguments):
        self.begin(function, *arguments)
        return self.result()

    def path(self, path):
        """Where this process sees one of the host's own files."""
        return Path(f"/proc/{self.pid}/root{path}")

    def configure(self, *commands):
        """Runs commands of `ip` or `tc`, and returns what the last one printed."""
        entry = ["nsenter", f"--net=/proc/{self.pid}/ns/net", "sh", "-ec", "\n".join(commands)]
        done = subprocess.run(entry, capture_output=True, text=True, check=False)
        if done.returncode:
            raise OSError(done.stderr.strip())
        return done.stdout


class Network:
    """Each port of the switch has the name of its host."""

    def __init__(self, switch, hosts):
        self._switch, self.hosts = switch, {host.name: host for host in hosts}
        switch.configure(
            "ip link add switch up type bridge",
            # What a cut drops goes here, so that its sender is told nothing.
            "ip link add sink up type veth peer name drain",
            "ip link set drain up",
        )
        for host in hosts:
            switch.configure(
                f"ip link add name {host.name} type veth peer name eth0 netns {host.pid}",
                f"ip link set dev {host.name} master switch up",
                f"tc qdisc add dev {host.name} ingress",
            )
            host.configure(f"ip address add {host.address}/24 dev eth0", "ip link set eth0 up")

    def cut(self, source, target):
        """Drops what the one host sends to the other, but not what comes back."""
        match = f"protocol ip u32 match ip dst {self.hosts[target].address}"
        self._switch.configure(
            f"tc filter add dev {source} ingress {match} action mirred egress redirect dev sink"
        )

    def mend(self):
        self._switch.configure(*(f"tc filter del dev {name} ingress" for name in self.hosts))

    def dropped(self, source):
        """The packets that this host has lost to the cuts that are still there."""
        filters = json.loads(self._switch.configure(f"tc -s -j filter show dev {source} ingress"))
        actions = (each.get("options", {}).get("actions", ()) for each in filters)
        return sum(action["stats"]["packets"] for some in actions for action in some)

    def limit(self, name, bytes_per_s):
        """Sets the rate of a host's link, in each direction. None is no limit."""
        queue = "pfifo" if bytes_per_s is None else f"tbf rate {bytes_per_s:.0f}bps {_BUCKET}"
        self._switch.configure(f"tc qdisc replace dev {name} root {queue}")
        self.hosts[name].configure(f"tc qdisc replace dev eth0 root {queue}")

    def traffic(self, name):
        """The bytes that a host has received and sent."""
        lines = Path(f"/proc/{self.hosts[name].pid}/net/dev").read_text().splitlines()
        [counts] = [line.partition(":")[2].split() for line in lines if "eth0:" in line]
        return int(counts[0]), int(counts[8])


@contextlib.contextmanager
def network(names, environment=()):
    """Of this process's environment, the hosts get only the paths to its programs and modules."""
    addresses = {name: f"10.77.0.{number}" for number, name in enumerate(names, 1)}
    hosts = "".join(f"{address} {name}\n" for name, address in addresses.items())
    modules = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    variables = dict(environment) | {
        "HOME": "/tmp/home",
        "HOSTS": f"127.0.0.1 localhost\n{hosts}",
        "PATH": os.environ["PATH"],
        "PYTHON": sys.executable,
        "PYTHONPATH": modules,
    }
    with contextlib.ExitStack() as cleanup:
        switch, *others = (
            Host(name, address, cleanup.enter_context(_booted(variables | {"NAME": name})))
            for name, address in [("switch", None), *addresses.items()]
        )
        yield Network(switch, others)


@contextlib.contextmanager
def _booted(variables):
    needed = {Path(path).resolve() for path in (ROOT, sys.prefix, sys.base_prefix)}
    kept = sorted(path.relative_to("/tmp") for path in needed if path.is_relative_to("/tmp"))
    command = [*_UNSHARE, "--kill-child", "sh", "-c", _BOOT, "sh", *kept]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=variables, **pipes) as process:
        try:
            yield process
        finally:
            # `unshare` ends only once the kernel has killed all the host's processes.
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                process.stdin.close()
                process.wait(30)
            process.kill()


@functools.cache
def why_no_network():
    """None if one can be made here."""
    if sys.platform != "linux" or os.geteuid() != 0:
        return "network namespaces need root on Linux"
    if missing := [tool for tool in _TOOLS if shutil.which(tool) is None]:
        return f"network namespaces need {', '.join(missing)}; install iproute2 and util-linux"
    # Each kind of namespace, device, queue and filter, without the bed's own code.
    trial = """
        mount -t tmpfs trial /dev/shm
        ip link add switch type bridge
        ip link add port type veth peer name sink
        tc qdisc add dev port root tbf rate 1mbps burst 32kb latency 50ms
        tc qdisc add dev port ingress
        tc filter add dev port ingress u32 match u8 0 0 action mirred egress redirect dev sink
    """
    done = subprocess.run(
        [*_UNSHARE, "sh", "-ec", trial], capture_output=True, text=True, check=False
    )
    return f"cannot make a network here: {done.stderr.strip()}" if done.returncode else None
