"""Runs the snippets of each page as a reader would: from top to bottom, in one folder."""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import unskew
from tests.support.doc_snippets import INPUTS, PAGES, Page, commands_of, write_inputs
from tests.support.paths import ROOT
from tests.support.processes import Gate
from tests.support.programs import JAVA
from tests.support.s3_server import HOST, KEY, REGION, SECRET, BucketFolder

# By how a command starts.
NOT_RUN = {
    "pip install ": "needs a package index, and would change the tests' own environment",
    "make ": "sets up an environment, and starts these tests",
    "ray get-auth-token ": "belongs to `ray start`",
    "ray start ": "listens beyond loopback, on several machines; `shared_ray` stands in for it",
}
NOT_CODE = ("", "text", "json")
SMALLER = {
    r"(generate .*--size) \w+": r"\1 64KB",
    r"(serve .*--workers) \d+": r"\1 2",
    r"--runs \d+": "--runs 1",
    r"--nodes \d+": "--nodes 2",
    r"simulate trace.tsv.*": r"\g<0> --load 0.05",
    r"unskew simulate(?! trace)": r"\g<0> trace.tsv --hour 3 --nodes 2 --load 0.05",
}
# What shows that a page needs more than this machine.
SERVICES = {"ray": r"address[ =]\W?ray", "s3": "://", "spark": r"unskew\.spark"}

# A data set is lazy, so one that a snippet only defines would prove nothing.
_RUN_DATA_SETS = """
for _value in list(globals().values()):
    if isinstance(_value, unskew.Dataset):
        assert any(True for _ in _value)
"""


def services_of(page):
    return [name for name, sign in SERVICES.items() if re.search(sign, page.code())]


def pages_with(*services):
    pages = [page for page in PAGES if page.code() and services_of(page) == list(services)]
    return pytest.mark.parametrize("page", pages, ids=str)


class Reader:
    """Someone with an empty home, the inputs in it, and this environment on their path."""

    def __init__(self, home, cleanup):
        self.home, self._cleanup = home, cleanup
        self.placeholders = dict(SMALLER)
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.variables = {"HOME": str(home), "PATH": path}
        write_inputs(home)

    def follow(self, page):
        blocks = page.blocks()
        if sources := [text for language, text in blocks if language == "python"]:
            source = self._filled("\n".join(["import unskew", *sources, _RUN_DATA_SETS]))
            printed = self.run(sys.executable, "-c", source)
            assert [line for line in promised_by(blocks) if line not in printed.splitlines()] == []
        for command in commands_in(page):
            if not command.startswith(tuple(NOT_RUN)):
                self._type(self._filled(command))

    def run(self, *words):
        with self._started(*words) as process:
            output, errors = process.communicate(timeout=90)
        assert process.returncode == 0, f"{words[-1]}\n{errors}"
        return output

    def _type(self, command):
        if command.startswith("unskew serve"):
            server = self._cleanup.enter_context(self._started("sh", "-c", f"exec {command}"))
            assert any(line.startswith("serving") for line in server.stderr), command
        elif command.startswith("unskew cancel"):
            with unskew.Engine(address=self.home / ".unskew.sock"):
                gate = Gate(self.home)
                job = unskew.from_items([1]).map(gate).write_text(self.home / "held", wait=False)
                gate.wait_for()
                number = self.run("unskew", "jobs").splitlines()[2].split()[0]
                self.run("sh", "-c", re.sub(r"\d+", number, command))
                with pytest.raises(unskew.Cancelled):
                    job.wait()
        else:
            self.run("bash", "-o", "pipefail", "-c", command)

    def _filled(self, text):
        for pattern, replacement in self.placeholders.items():
            text = re.sub(pattern, replacement, text)
        return text

    @contextlib.contextmanager
    def _started(self, *words):
        place = {"cwd": self.home, "env": os.environ | self.variables, "text": True}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        with subprocess.Popen(words, **place, **pipes) as process:
            try:
                yield process
            finally:
                process.send_signal(signal.SIGTERM)


def commands_in(page):
    scripts = [text for language, text in page.blocks() if language == "sh"]
    return [command for script in scripts for command in commands_of(script)]


def promised_by(blocks):
    """The comment on or under a `print`, and the text that follows a block that ends in one."""
    for (language, text), after in zip(blocks, [*blocks[1:], None], strict=True):
        if language == "python":
            yield from re.findall(r"print\(.*\)\s+# ([\[({\d].*)", text)
            if re.search(r"print\(.*\)\n\Z", text) and after and after.language == "text":
                yield from after.text.splitlines()


@pytest.fixture
def reader():
    with contextlib.ExitStack() as cleanup:
        home = cleanup.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))  # short, for sockets
        yield Reader(Path(home), cleanup)


@pages_with()
def test_on_one_machine(page, reader):
    reader.follow(page)


@pages_with("ray")
def test_on_ray(page, reader, shared_ray):
    cluster = shared_ray.cluster
    cluster.restore()
    cluster.wait_for_cores(3)
    (reader.home / "ray_bootstrap_config.yaml").write_text("{}")  # see `ray_cluster`
    reader.placeholders[r"(address[ =]\W?)ray[:\w]*"] = rf"\1{cluster.address}"
    reader.placeholders["/shared"] = str(reader.home)
    reader.follow(page)


@pages_with("s3")
def test_on_s3(page, reader, s3_port):
    assert set(re.findall(r"(\w+)://", page.code())) == {"s3"}
    store = BucketFolder(s3_port)
    store.put("logs/clicks/2024-01/one.parquet", INPUTS["clicks/one.parquet"])
    reader.placeholders["s3://"] = f"{store.name('')}/"
    reader.variables |= {
        "AWS_ENDPOINT_URL": f"http://{HOST}:{s3_port}",
        "AWS_REGION": REGION,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
    }
    reader.follow(page)
    assert store.parts("results/clicks-per-user")


@pages_with("spark")
@pytest.mark.stress
def test_on_spark(page, reader):
    JAVA.require()
    source = f"""
from tests.support.spark_session import spark_session

settings = {{
    "spark.sql.shuffle.partitions": "2",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}}
with spark_session("local[2]", settings) as spark:
    clicks = spark.read.schema("user long, ts long").parquet("clicks")
    pairs = spark.sparkContext.parallelize([("a", 1), ("b", 2), ("a", 3)], 1)
    exec({page.code()!r})
    assert sorted(paused.fillna(-1).toPandas()["pause"]) == [-1, -1, 60, 3940]
    assert dict(groups.mapValues(sum).coalesce(1).collect()) == {{"a": 4, "b": 2}}
"""
    paths = [str(ROOT), os.environ.get("PYTHONPATH")]
    reader.variables["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    reader.run(sys.executable, "-c", source)


def test_no_snippet_escapes():
    for page in PAGES:
        assert "```" not in page.prose() and "~~~" not in page.prose(), page
        assert {block.language for block in page.blocks()} <= {"python", "sh", *NOT_CODE}, page
        assert len(services_of(page)) <= 1, f"no test above gives {page} all that it needs"


def test_every_link_leads_somewhere():
    broken = [
        f"{page}: {path.name}#{anchor}"
        for page in PAGES
        for path, anchor in page.links()
        if not path.exists() or (anchor and anchor not in Page(path).anchors())
    ]
    assert broken == []
