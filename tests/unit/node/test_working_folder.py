"""The folder in which a job runs on another machine."""

from pathlib import Path

import pytest

from unskew.backends.ray.shipping import on_node, with_modules
from unskew.caller.environment import JobEnvironment


def sent_from(folder):
    unused = dict.fromkeys(["functions", "caller", "arguments", "submitted_ns", "sources"])
    unused |= dict.fromkeys(["values", "settings", "libraries", "loggers", "cells"])
    return with_modules(JobEnvironment(folder=str(folder), module_path=[], variables={}, **unused))


@pytest.mark.parametrize(
    ("callers", "nodes", "shipped", "chosen"),
    [
        (["words"], [], ["words"], "shipped"),
        (["words"], ["words"], ["words"], "home"),
        (["src", "words"], ["src", "words"], ["module"], "home"),
        (["words"], [], None, "home"),
    ],
    ids=["only its name is shared", "it is shared", "a subfolder is shipped", "none is shipped"],
)
def test_it_is_the_one_that_has_the_callers_files(tmp_path, callers, nodes, shipped, chosen):
    for folder, names in ("home", callers), ("shipped", shipped or []):
        (tmp_path / folder).mkdir()
        for name in names:
            (tmp_path / folder / name).touch()
    sent = sent_from(tmp_path / "home")
    for name in set(callers) - set(nodes):
        (tmp_path / "home" / name).unlink()
    working_dir = shipped and str(tmp_path / "shipped")
    assert on_node(sent, str(tmp_path), working_dir, {}).folder == str(tmp_path / chosen)


def test_a_file_that_a_job_leaves_in_it_does_not_stop_the_next_job(tmp_path):
    sent = sent_from(tmp_path / "only on the driver's machine")
    first = on_node(sent, str(tmp_path), None, {})
    Path(first.folder, "job.log").touch()
    assert on_node(sent, str(tmp_path), None, {}) == first
