"""What to advise for a group that is too large, by what its function gave for other groups.

That group's task has seldom made a call, so the driver puts in what the phase's other tasks saw.
"""

from unskew.frozen import frozen

ANY_CONTRACT = "give `lookback`, `gap` or a `merge`, or use `scan_groups`,"
_CONTRACTS = {
    "row for row": "give `lookback` or `lookahead`",
    "other": "give a `gap` or a `merge`, or use `scan_groups`,",
}


@frozen()
class CallsSeen:
    calls: str  # as in `ShuffleOperator`


def with_fitting_contract(message: str, calls: str | None) -> str:
    return message.replace(ANY_CONTRACT, _CONTRACTS.get(calls or "", ANY_CONTRACT))
