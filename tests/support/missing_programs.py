"""A pytest plugin that skips the tests whose program is missing, and says so at the end.

Under CI those tests fail, so that a broken set-up cannot pass for a green run.
"""

import os
from collections import Counter

import pytest

from tests.support.programs import MissingProgram


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    is_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
    if call.excinfo and call.excinfo.errisinstance(MissingProgram) and not is_ci:
        report.missing_program = str(call.excinfo.value)
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1] + 1, report.missing_program)
    return report


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(filter(None, (getattr(each, "missing_program", "") for each in skipped)))
    for reason, count in sorted(reasons.items()):
        tests = "1 test" if count == 1 else f"{count} tests"
        terminalreporter.write_line(f"Skipped {tests}. {reason}.", yellow=True)
