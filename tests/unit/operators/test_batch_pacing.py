"""Batches stay short where rows are costly, and grow where calls are."""

import pytest

from unskew.operators.batch_pacing import BatchPacer


def batches(rows, fixed_s, row_s, import_s=0):
    pacer, sizes = BatchPacer(), []
    while left := rows - sum(sizes):
        sizes.append(min(left, pacer.most))
        pacer.note(sizes[-1], fixed_s + row_s * sizes[-1] + import_s * (len(sizes) == 1))
    return sizes


@pytest.mark.parametrize("import_s", [0, 0.05, 0.5])
def test_no_batch_has_much_of_a_thousand_costly_rows(import_s):
    sizes = batches(1000, 0.0001, 0.01, import_s)
    assert max(sizes[:6]) <= 8 and max(sizes) <= 100


@pytest.mark.parametrize(("fixed_s", "row_s"), [(1, 0), (0.1, 1e-6), (0.001, 1e-8)])
def test_a_call_that_is_slow_however_few_its_rows_is_made_seldom(fixed_s, row_s):
    assert len(batches(1_000_000, fixed_s, row_s)) <= 11


def test_a_short_batch_does_not_shrink_the_next():
    pacer = BatchPacer()
    for _ in range(5):
        pacer.note(pacer.most, 0.001 + pacer.most * 1e-8)
    most = pacer.most
    pacer.note(1, 0.001)
    assert pacer.most == most


def test_an_unbounded_pacer_stays_so():
    pacer = BatchPacer.unbounded()
    pacer.note(10, 10)
    assert pacer.most == BatchPacer.unbounded().most
