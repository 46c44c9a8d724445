import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TEXT = "the cat and the dog\nand The bird\n"


def run_python(folder, *arguments):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def lines_of(output):
    return sorted(line for part in output.glob("part-*") for line in part.read_text().splitlines())


def test_word_count(tmp_path):
    (tmp_path / "in.txt").write_text(TEXT)
    run_python(tmp_path, ROOT / "examples/word_count.py", "out", "in.txt")
    assert lines_of(tmp_path / "out") == [
        "The\t1",
        "and\t2",
        "bird\t1",
        "cat\t1",
        "dog\t1",
        "the\t2",
    ]


def test_top_words(tmp_path):
    (tmp_path / "in.txt").write_text(TEXT)
    printed = run_python(tmp_path, ROOT / "examples/top_words.py", "in.txt")
    assert " ".join(printed.split()) == "3 'the' 2 'and' 1 'bird' 1 'cat' 1 'dog'"


def test_sessions(tmp_path):
    (tmp_path / "in.txt").write_text("a\t9000\nb\t5\na\t0\noops\na\t1800\na\t9001\n")
    run_python(tmp_path, ROOT / "examples/sessions.py", "out", "in.txt")
    assert lines_of(tmp_path / "out") == ["a\t2", "b\t1"]
    report = json.loads((tmp_path / "out/_report.json").read_text())
    assert report["counters"] == {"malformed lines": 1}


def test_the_demo_runs_one_job_under_three_partitioners(tmp_path):
    printed = run_python(tmp_path, ROOT / "examples/demo.py")
    assert len(re.findall(r"hottest keys: .*'if'", printed)) == 3
    assert len(set(re.findall(r"^\w+: ([\d,]+) records", printed, re.MULTILINE))) == 1
    assert len(re.findall(r"busiest worker: \d", printed)) == 3


@pytest.mark.parametrize(
    "page", ["README.md", "docs/reference.md", "docs/partitioners.md", "docs/stragglers.md"]
)
def test_the_python_in_the_docs_runs(page, tmp_path):
    (tmp_path / "books").mkdir()
    (tmp_path / "books/one.txt").write_text(TEXT)
    snippets = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert snippets
    assert run_python(tmp_path, "-c", "\n".join(snippets))
