import pytest

import unskew


@pytest.fixture(scope="module")
def engine():
    """Three workers, so that splits and spans rarely divide evenly. The current engine."""
    with unskew.Engine(workers=3) as started:
        yield started
