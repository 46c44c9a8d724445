"""The tracker keeps the law of a cut for any ranges, wherever and whenever the cut falls."""

import sys
import threading
from itertools import combinations_with_replacement, count, product
from typing import NamedTuple

import pytest

from unskew.ranges.batches import ListBatch
from unskew.ranges.tracker import OPEN_END, RangeTracker

SHARES = (0, 0.2, 0.5, 0.8, 1)


class Numbers(NamedTuple):
    """A source whose records are their offsets: the multiples of `step` below `size`."""

    name: str
    start: int
    stop: int
    size: int
    step: int = 1
    can_seek: bool = True

    @property
    def cost(self):
        return self.stop - self.start if self.stop < OPEN_END else 5  # a wrong guess

    @property
    def offsets(self):
        return [at for at in range(0, self.size, self.step) if self.start <= at < self.stop]

    def can_cut_at(self, offset):
        return self.can_seek

    def cut_at(self, offset, record_start):
        assert self.can_seek and self.start < offset < self.stop
        assert record_start is None or record_start <= offset
        return self._replace(stop=offset), self._replace(start=offset)


class NumberBatch(ListBatch):
    def __init__(self, numbers, offsets):
        records = [(numbers.name, offset) for offset in offsets]
        super().__init__(records, offsets[0], offsets[-1] + numbers.step)
        self._step = numbers.step

    def location(self, record):
        return self.records[record]

    def start_of(self, record):
        return self.start + record * self._step


def dense(name, size):
    return Numbers(name, 0, size, size)


SPLITS = {
    "one record": [dense("a", 1)],
    "one range": [dense("a", 9)],
    "several ranges": [dense("a", 4), dense("empty", 0), dense("b", 1), dense("c", 4)],
    "bounds inside records": [Numbers("a", 1, 14, 30, step=3), Numbers("b", 4, 9, 30, step=4)],
    "a range with no record": [Numbers("a", 1, 3, 9, step=3), dense("b", 4)],
    "open ends": [Numbers("a", 0, OPEN_END, 7), Numbers("b", 0, OPEN_END, 2)],
    "no seeking": [
        Numbers("a", 0, OPEN_END, 3, can_seek=False),
        dense("b", 3),
        Numbers("c", 0, OPEN_END, 3, can_seek=False),
    ],
}


def records_of(ranges):
    return [(numbers.name, offset) for numbers in ranges for offset in numbers.offsets]


def batches_of(numbers, size, before_each=lambda: None):
    offsets = numbers.offsets
    for first in range(0, len(offsets), size):
        before_each()
        yield NumberBatch(numbers, offsets[first : first + size])


def read(ranges, batch_size, cuts):
    """Tries each `(moment, share)`. Returns the records, the head, the tails and the moments.

    There is a moment before the start, while each batch is decoded, before its first claim, after
    each claim, and after the end.
    """
    tracker, moments = RangeTracker(ranges), count()
    records, head, tails = [], ranges, []

    def pass_moment():
        nonlocal head
        now = next(moments)
        for moment, share in cuts:
            if moment == now and (halves := tracker.cut(share)):
                assert all(halves)
                head = halves[0]
                tails.insert(0, halves[1])

    pass_moment()
    for _, batch in tracker.batches(lambda numbers: batches_of(numbers, batch_size, pass_moment)):
        pass_moment()
        for record in batch.iterator:
            records.append(record)
            pass_moment()
    pass_moment()
    assert tracker.done() == pytest.approx(sum(numbers.cost for numbers in head))
    return records, head, tails, next(moments)


@pytest.mark.parametrize("batch_size", [1, 3, 100])
@pytest.mark.parametrize("name", SPLITS)
def test_any_two_cuts_at_any_two_moments_leave_every_record_once(name, batch_size):
    ranges, most_tails = SPLITS[name], 0
    moments = read(ranges, batch_size, [])[-1]
    for when in combinations_with_replacement(range(moments), 2):
        for shares in product(SHARES, repeat=2):
            cuts = list(zip(when, shares, strict=True))
            records, head, tails, _ = read(ranges, batch_size, cuts)
            assert records == records_of(head), cuts
            assert records + [r for tail in tails for r in records_of(tail)] == records_of(ranges)
            most_tails = max(most_tails, len(tails))
    assert most_tails == (0 if name == "one record" else 2)


def started(ranges, claims, batch_size=10):
    """A tracker whose task has claimed that many records, and the records that are to come."""
    tracker = RangeTracker(ranges)
    batches = tracker.batches(lambda numbers: batches_of(numbers, batch_size))
    records = (record for _, batch in batches for record in batch.iterator)
    for _ in range(claims):
        next(records)
    return tracker, records


@pytest.mark.parametrize(("share", "first_of_tail"), [(1, 24), (0.95, 27), (0.5, 62), (0.25, 81)])
def test_a_cut_gives_up_its_share_of_what_is_unclaimed(share, first_of_tail):
    tracker, records = started([dense("a", 100)], 24)
    assert tracker.done() == 24
    assert tracker.preview(share)[1] == first_of_tail
    _, [tail] = tracker.cut(share)
    assert tail.start == first_of_tail
    assert len(list(records)) == first_of_tail - 24


def test_the_head_keeps_a_record_even_before_any_is_claimed():
    tracker, records = started([dense("a", 5)], 0)
    assert tracker.cut(1)[1] == [dense("a", 5)._replace(start=1)]
    assert tracker.cut(1) is None
    assert list(records) == [("a", 0)]


def test_a_range_that_cannot_be_entered_midway_moves_whole_unless_it_is_being_read():
    first, second = (Numbers(name, 0, OPEN_END, 5, can_seek=False) for name in "ab")
    tracker, _ = started([first, second], 1)
    assert tracker.cut(0.9) == ([first], [second])
    assert tracker.cut(1) is None


def test_a_bad_record_beyond_a_cut_does_not_fail_the_head():
    def decode(numbers):
        yield NumberBatch(numbers, [0, 1, 2])
        raise ValueError("record 3 is bad")

    tracker = RangeTracker([dense("a", 9)])
    batches = tracker.batches(decode)
    assert list(next(batches)[1].iterator) == records_of([dense("a", 3)])
    assert tracker.cut(1)[1][0].start == 3
    assert list(batches) == []
    with pytest.raises(ValueError, match="record 3"):
        list(RangeTracker([dense("a", 9)]).batches(decode))


def test_the_last_claim_is_known_only_while_its_batch_is_in_hand():
    tracker, records = started([dense("a", 20)], 0)
    assert tracker.last_claim() is None
    for offset in range(20):
        next(records)
        batch, record = tracker.last_claim()
        assert batch.location(record) == ("a", offset)
    assert list(records) == []
    assert tracker.last_claim() is None


def test_claims_that_take_no_lock_race_safely_with_cuts():
    ranges, raced = [dense("a", 3000), dense("b", 3000)], 0

    def nibble(tracker, tails):
        while halves := tracker.cut(0.01):
            tails.insert(0, halves[1])

    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for _ in range(10):
            (tracker, records), tails = started(ranges, 0, batch_size=2000), []
            cutter = threading.Thread(target=nibble, args=(tracker, tails))
            cutter.start()
            taken = list(records)
            cutter.join()
            assert taken + [r for tail in tails for r in records_of(tail)] == records_of(ranges)
            raced += bool(tails)
    finally:
        sys.setswitchinterval(interval_s)
    assert raced
