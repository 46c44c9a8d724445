import contextlib

import pytest

import unskew
from benchmarks.ray_cluster import ray_cluster


class Ray:
    """One cluster of three nodes for all tests."""

    def __init__(self, cleanup):
        self.cluster = cleanup.enter_context(ray_cluster())
        self.cluster.restore()
        import ray

        # Joining takes seconds, so the engines share this connection.
        cleanup.enter_context(ray.init(self.cluster.address[4:], logging_level="warning"))

    def engine(self, **settings):
        """On all three nodes."""
        self.cluster.restore()
        self.cluster.wait_for_cores(3)
        return unskew.Engine(address=self.cluster.address, **settings)


@pytest.fixture(scope="session")
def on_ray():
    with contextlib.ExitStack() as cleanup:
        yield Ray(cleanup)


@pytest.fixture(scope="module")
def engine(request):
    """Three workers, so that splits and spans rarely divide evenly. The current engine."""
    if getattr(request, "param", "embedded") == "ray":
        own = request.getfixturevalue("on_ray").engine()
    else:
        own = unskew.Engine(workers=3)
    with own:
        yield own


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=60, help="How many faulty simulations to run.")
    parser.addoption("--stress-jobs", type=int, default=50, help="At least 50.")
    parser.addoption("--stress-seed", type=int, default=0)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Ray comes last, since other tests count this process's children and threads."""

    def uses_ray(item):
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        return "on_ray" in item.fixturenames or parameters.get("engine") == "ray"

    # The S3 server takes long to start, so its tests stay together, just before Ray's others.
    items.sort(key=lambda item: 1 if "s3_port" in item.fixturenames else 2 * uses_ray(item))


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames and getattr(metafunc.module, "RUNS_ON_RAY", False):
        is_own = metafunc.definition.get_closest_marker("embedded_only")
        back_ends = ["embedded"] if is_own else ["embedded", "ray"]
        metafunc.parametrize("engine", back_ends, indirect=True, scope="module")
    if "simulation_seed" in metafunc.fixturenames:
        metafunc.parametrize("simulation_seed", range(metafunc.config.getoption("seeds")))
