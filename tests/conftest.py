import pytest

import unskew


@pytest.fixture(scope="module")
def engine():
    """Three workers, so that splits and spans rarely divide evenly. The current engine."""
    with unskew.Engine(workers=3) as started:
        yield started


def pytest_addoption(parser):
    parser.addoption("--seeds", type=int, default=60, help="How many faulty simulations to run.")


def pytest_generate_tests(metafunc):
    if "simulation_seed" in metafunc.fixturenames:
        metafunc.parametrize("simulation_seed", range(metafunc.config.getoption("seeds")))
