"""What a run of the tests does on a machine that lacks a program."""

import os
import subprocess
import sys

import pytest

from tests.support import programs
from tests.support.paths import ROOT

TESTS = """
import pytest
from tests.support.programs import Program

@pytest.fixture(scope="module")
def server():
    Program("A server", lambda: None, "install one").require()

@pytest.mark.parametrize("case", [1, 2])
def test_through_a_fixture(server, case): ...

def test_directly():
    Program("A browser", lambda: None, "ask for one").require()

def test_with_a_program_that_is_there():
    assert Program("A shell", lambda: "/bin/sh", "").require() == "/bin/sh"
"""


def run_tests(folder, ci):
    (folder / "test_it.py").write_text(TESTS)
    variables = {"CI": ci, "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-q", "-p", "tests.support.missing_programs"]
    run = subprocess.run(
        command, cwd=folder, env=os.environ | variables, capture_output=True, text=True
    )
    return run.returncode, run.stdout


def test_the_tests_skip_and_the_summary_gives_the_remedy(tmp_path):
    code, printed = run_tests(tmp_path, ci="")
    assert code == 0 and "1 passed, 3 skipped" in printed
    assert "Skipped 2 tests. A server is missing: install one." in printed
    assert "Skipped 1 test. A browser is missing: ask for one." in printed


def test_under_ci_they_fail(tmp_path):
    code, printed = run_tests(tmp_path, ci="true")
    assert code == 1 and "1 failed, 1 passed, 2 errors" in printed


@pytest.fixture
def add_script(tmp_path, monkeypatch):
    """The machine has only the programs that this adds."""
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setattr(sys, "prefix", str(tmp_path))

    def add(name, source):
        (tmp_path / name).write_text(f"#!/bin/sh\n{source}\n")
        (tmp_path / name).chmod(0o755)

    return add


@pytest.mark.parametrize(("version", "found"), [("1.8", None), ("11", None), ("21", "/jvm")])
def test_an_old_java_counts_as_missing(add_script, version, found):
    settings = f"java.home = /jvm\njava.specification.version = {version}"
    add_script("java", f"echo '{settings}' >&2")
    assert programs.JAVA.find() == found


def test_a_failed_fetch_is_no_error_and_leaves_nothing(add_script, tmp_path, capsys):
    add_script("micromamba", '/bin/mkdir "$5"; exit 1')
    programs.fetch("s3")
    assert "Could not fetch seaweedfs" in capsys.readouterr().err
    assert not (tmp_path / "s3").exists()
