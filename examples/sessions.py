"""Counts each user's visits in lines of `user<TAB>seconds`, by a secondary sort.

Usage: python sessions.py OUTPUT PATH...
"""

import sys
from collections.abc import Iterator
from itertools import pairwise

import unskew

GAP_S = 1800


def clicks(line: str) -> Iterator[tuple[str, int]]:
    user, _, seconds = line.partition("\t")
    if seconds.isdecimal():
        yield user, int(seconds)
    else:
        unskew.increment("malformed lines")


def visits(user: str, times: Iterator[int]) -> Iterator[tuple[str, int]]:
    # The times stream past in order, so a user with more clicks than memory is no trouble.
    yield user, 1 + sum(later - earlier > GAP_S for earlier, later in pairwise(times))


output, *paths = sys.argv[1:]
per_user = unskew.read_text(paths).flat_map(clicks).reduce_groups(visits, order_by=lambda t: t)
print(per_user.write_text(output).report)
