import gc

import pytest

from unskew.backends.ray.gc_thresholds import GcThresholds


@pytest.fixture
def original():
    yield (thresholds := gc.get_threshold())
    gc.set_threshold(*thresholds)


def test_the_program_gets_its_thresholds_back_when_the_last_job_ends(original):
    thresholds = GcThresholds()
    thresholds.raise_for(1)
    thresholds.raise_for(2)
    thresholds.end_job(1)
    assert gc.get_threshold()[0] > original[0]
    thresholds.end_job(2)
    assert gc.get_threshold() == original


def test_thresholds_that_the_program_sets_meanwhile_stay(original):
    (thresholds := GcThresholds()).raise_for(1)
    gc.set_threshold(1234)
    thresholds.end_job(1)
    assert gc.get_threshold()[0] == 1234
