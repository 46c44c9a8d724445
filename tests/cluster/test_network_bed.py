"""The private network itself, since the tests that use it are only as good as its faults."""

import socket
from pathlib import Path

import psutil
import pytest

from tests.support.network import network, why_no_network
from tests.support.paths import ROOT
from tests.support.processes import is_running, python_process, wait_until, write_script

PORT = 7000


@pytest.fixture(autouse=True)
def _needs_namespaces():
    if reason := why_no_network():
        pytest.skip(reason)


def listen():
    socket.inbox = socket.socket(type=socket.SOCK_DGRAM)
    socket.inbox.bind(("", PORT))
    socket.inbox.setblocking(False)


def send(target, message, count=1):
    with socket.socket(type=socket.SOCK_DGRAM) as line:
        for _ in range(count):
            line.sendto(message, (target, PORT))


def next_message():
    socket.inbox.settimeout(10)
    return socket.inbox.recv(100)


def test_hosts_share_no_files_and_reach_only_each_other_until_a_link_is_cut():
    devices = socket.if_nameindex()
    with network(["a", "b"]) as net:
        a, b = net.hosts.values()
        a.call(Path("/tmp/home/private").touch)
        assert a.path("/tmp/home/private").exists() and not b.path("/tmp/home/private").exists()
        routes = a.configure("ip -4 route", "ip -6 route show default").splitlines()
        assert [route.split()[0] for route in routes] == ["10.77.0.0/24"]
        assert socket.if_nameindex() == devices

        a.call(listen), b.call(listen)
        net.cut("a", "b")
        a.call(send, "b", b"lost")
        b.call(send, "a", b"back")
        assert a.call(next_message) == b"back"
        wait_until(lambda: net.dropped("a") == 1)
        net.mend()
        a.call(send, "b", b"mended")
        assert b.call(next_message) == b"mended"

        # A slow link has no room for a flood, in either direction.
        net.limit("a", 10_000)
        for source, target in (a, "b"), (b, "a"):
            before, _ = net.traffic(target)
            source.call(send, target, bytes(1000), 500)
            assert 10_000 < net.traffic(target)[0] - before < 250_000


def test_nothing_outlives_a_process_that_is_killed(tmp_path):
    source = f"""
        import os, sys, time
        sys.path.append({str(ROOT)!r})
        from tests.support.network import network

        with network(["a"]) as net:
            net.hosts["a"].call(os.system, "setsid sleep 100 &")
            net.hosts["a"].begin(time.sleep, 100)
            print(flush=True)
            time.sleep(100)
    """
    with python_process(tmp_path, write_script(tmp_path, source)) as process:
        process.stdout.readline()
        started = psutil.Process(process.pid).children(recursive=True)
        wait_until(lambda: "sleep" in [each.name() for each in started])
    wait_until(lambda: not any(is_running(each.pid) for each in started))
