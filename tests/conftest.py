import contextlib
import gc
import os
import re
import signal
import sys
from collections import defaultdict
from functools import cached_property
from random import Random

import cloudpickle
import pytest

import unskew
from tests.support.ray_cluster import ray_cluster
from tests.support.s3_server import s3_server
from tests.support.unskew_server import server  # noqa: F401
from tests.support.user_modules import project  # noqa: F401

pytest_plugins = ["tests.support.missing_programs"]


class SharedRay:
    """One cluster of three nodes for all tests."""

    def __init__(self, cleanup):
        # Ray lowers its workers' priority, so the tests that run beside these would starve them.
        os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112
        self.cluster = cleanup.enter_context(ray_cluster())
        self.cluster.restore()
        self._cleanup = cleanup
        import ray

        # Joining takes seconds, so the engines share this connection.
        cleanup.enter_context(ray.init(self.cluster.address[4:], logging_level="warning"))

    def engine(self, **settings):
        """On all three nodes."""
        self.cluster.restore()
        self.cluster.wait_for_cores(3)
        return unskew.Engine(address=self.cluster.address, **settings)

    @cached_property
    def last_engine(self):
        """For all the repeats, since one takes seconds to start. It holds the cores to the end."""
        return self._cleanup.enter_context(self.engine())


@pytest.fixture(scope="session")
def shared_ray():
    with contextlib.ExitStack() as cleanup:
        yield SharedRay(cleanup)


@pytest.fixture(scope="session")
def s3_port():
    with s3_server() as port:
        yield port


@pytest.fixture(scope="module")
def engine(request):
    """The current engine. It has three workers, so that splits and spans rarely divide evenly.

    A module may set `ENGINE_WORKERS`. One worker suits jobs that fail with pandas loaded: a failure
    kills the job's other workers, and each new one imports pandas again.
    """
    if getattr(request, "param", "embedded") == "ray":
        yield request.getfixturevalue("shared_ray").last_engine
    else:
        with unskew.Engine(workers=getattr(request.module, "ENGINE_WORKERS", 3)) as embedded:
            yield embedded


@pytest.fixture(scope="module", autouse=True)
def _module_as_a_script(request):
    """Jobs see the running test module as they would see a user's script.

    It is the only test module that is loaded, since every job takes a snapshot of all the user's
    modules. Its functions travel by value, so a new worker need not import it, and pytest with it.
    """
    module = sys.modules[request.module.__name__] = request.module
    cloudpickle.register_pickle_by_value(module)
    yield
    cloudpickle.unregister_pickle_by_value(module)
    del sys.modules[module.__name__]


@pytest.fixture(scope="module", autouse=True)
def _no_default_engine_left():
    """Its workers would live on among those that a later test counts."""
    yield
    module = sys.modules.get("unskew.api.engine")
    if module and module._default:
        module._default.close()


def pytest_collection_finish():
    for name in list(sys.modules):
        if re.fullmatch(r"tests\.[\w.]*\btest_\w+", name):
            del sys.modules[name]
    # Thousands of tests and their libraries stay to the end, and each collection would visit them.
    gc.collect()
    gc.freeze()


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=60, help="How many faulty simulations to run.")
    parser.addoption("--all-on-ray", action="store_true", help="Repeat more than a sample on Ray.")
    parser.addoption("--half", type=int, choices=[1, 2], help="Run only every other test file.")
    parser.addoption("--frames", type=int, default=1, help="How many frames each idiom runs on.")
    parser.addoption("--stress", action="store_true", help="Also run the tests marked `stress`.")
    parser.addoption("--stress-jobs", type=int, default=50, help="At least 50.")
    parser.addoption("--stress-seed", type=int, default=0)


def pytest_configure():
    # A shell starts a background command deaf to Ctrl-C, which its children inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def is_repeat_on_ray(item):
    return hasattr(item, "callspec") and item.callspec.params.get("engine") == "ray"


def uses_ray(item):
    return "shared_ray" in item.fixturenames or is_repeat_on_ray(item)


def outside_ray_sample(items):
    """A job costs more on Ray, so the sample is one case of every fifth test of each file."""
    repeats = list(filter(is_repeat_on_ray, items))
    first_cases = defaultdict(dict)
    for item in repeats:
        first_cases[item.path].setdefault(item.function, item)
    sample = {item for tests in first_cases.values() for item in list(tests.values())[::5]}
    return set(repeats) - sample


def mark_unsampled_cases(items):
    """Of a test marked `sampled(n)`, a seeded one in n cases stays, and the rest are for stress."""
    cases = defaultdict(list)
    for item in items:
        if item.get_closest_marker("sampled") and not is_repeat_on_ray(item):
            cases[item.function].append(item)
    for function, its in cases.items():
        [one_in] = its[0].get_closest_marker("sampled").args
        kept = Random(function.__name__).sample(its, -(-len(its) // one_in))
        for item in set(its) - set(kept):
            item.add_marker("stress")


def outside_half(items, half):
    """Whole files, since a file's tests share an engine."""
    files = set(sorted({item.path for item in items})[half - 1 :: 2])
    return {item for item in items if item.path not in files}


def pytest_itemcollected(item):
    if uses_ray(item) or "s3_port" in item.fixturenames:
        item.add_marker("servers")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Ray comes last, since other tests count this process's children and threads."""
    mark_unsampled_cases(items)
    yield  # to `-m` and `-k`
    surplus = set() if config.getoption("all_on_ray") else outside_ray_sample(items)
    if not config.getoption("stress"):
        surplus |= {item for item in items if item.get_closest_marker("stress")}
    if half := config.getoption("half"):
        surplus |= outside_half(items, half)
    config.hook.pytest_deselected(items=list(surplus))
    items[:] = [item for item in items if item not in surplus]
    # The S3 server takes long to start, so its tests stay together, just before Ray's others.
    items.sort(key=lambda item: 1 if "s3_port" in item.fixturenames else 2 * uses_ray(item))
    items.sort(key=is_repeat_on_ray)


def pytest_generate_tests(metafunc):
    if "engine" in metafunc.fixturenames and getattr(metafunc.module, "RUNS_ON_RAY", False):
        is_embedded_only = metafunc.definition.get_closest_marker("embedded_only")
        back_ends = ["embedded"] if is_embedded_only else ["embedded", "ray"]
        metafunc.parametrize("engine", back_ends, indirect=True, scope="module")
    if "frame_seed" in metafunc.fixturenames:
        metafunc.parametrize("frame_seed", range(metafunc.config.getoption("frames")))
    if "simulation_seed" in metafunc.fixturenames:
        metafunc.parametrize("simulation_seed", range(metafunc.config.getoption("seeds")))
