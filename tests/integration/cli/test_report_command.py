"""`unskew report`: what it opens, what it refuses, and what it costs other jobs."""

import json
import re
import tomllib

import pytest
from click.testing import CliRunner

import unskew
from tests.support.paths import FIXTURES, ROOT
from tests.support.processes import printed_by, run_python
from unskew.cli.report import report
from unskew.reporting.loading import load_report
from unskew.reporting.page import page_of
from unskew.reporting.text import text_of

# Written by the last code that recorded no timeline.
EARLIER = FIXTURES / "report-without-timeline.json"


def shown(*arguments):
    return CliRunner().invoke(report, list(map(str, arguments)), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def out(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "out.json"
    pairs = unskew.from_items([("hot", 1)] * 50).map(lambda pair: unskew.increment("n") or pair)
    keys = pairs.reduce_groups(lambda key, _: [key])
    run = keys.write_text(folder, name="\x1b[2J\udc80", report_keys=True)
    return folder, run.report


def test_a_folder_its_file_and_a_uri_give_the_job_s_own_text(out):
    folder, report = out
    for given in folder, folder / "_report.json", folder.as_uri():
        assert shown(given) == f"{report}\n"
    assert str(report).startswith(r"\x1b[2J\udc80: 1 record in") and "lower bound: " in str(report)


def test_a_report_with_no_timeline_opens_whole(tmp_path):
    assert (
        run_python(tmp_path, "-m", "unskew", "report", EARLIER, "-o", "page.html").returncode == 0
    )
    page = (tmp_path / "page.html").read_text()
    for text in shown(EARLIER), page:
        for part in "census", "reduce_groups", "sort", "worker 2", "3,000", "60.0%", "groups":
            assert part in text
        assert "held step 1 up for 0.26 s" in text
    assert "recorded no timeline" in page
    assert ", 1 steal\n" in shown(EARLIER)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2, and this unskew"),
        (lambda text: text[:-40], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: '{"rows": 1}', "has no version"),
        (lambda text: text.replace('"hot_keys"', '"keys"'), "field `hot_keys` - at `$.steps[0]`"),
        (lambda text: text.replace('"share": 0.6', '"share": NaN'), "hot_keys[0].share`"),
        (lambda text: text.replace('"share": 0.6', f'"share": {10**400}'), "hot_keys[0].share`"),
    ],
)
def test_a_later_version_or_a_damaged_file_is_refused(tmp_path, change, message):
    (tmp_path / "_report.json").write_text(change(EARLIER.read_text()))
    with pytest.raises(unskew.InputError, match=re.escape(message)):
        shown(tmp_path, "-o", tmp_path / "page.html")
    assert not (tmp_path / "page.html").exists()


def test_whichever_field_is_damaged_the_report_is_refused_or_shown(out, tmp_path):
    job, path, outcomes = out[1].to_dict(), tmp_path / "_report.json", set()

    def fields_in(value):
        for name in list(value) if isinstance(value, dict) else range(len(value))[:1]:
            yield value, name
            if isinstance(value[name], dict | list):
                yield from fields_in(value[name])

    for holder, name in fields_in(job):
        kept = holder[name]
        for holder[name] in None, "<", 0, -1, 10**29, [], {}, 10**400, 1e-320, "\ud800":
            path.write_text(json.dumps(job))
            try:
                loaded = load_report(str(path))
            except unskew.InputError:
                outcomes.add("refused")
            else:
                outcomes.add("shown" if text_of(loaded) and page_of(loaded) else "empty")
        holder[name] = kept
    assert outcomes == {"refused", "shown"}


def test_paths_that_cannot_be_used_are_named(out, tmp_path):
    result = run_python(tmp_path, "-m", "unskew", "report", "\x1b[2J")
    assert result.returncode == 1 and result.stderr.startswith(r"unskew: there is no '\x1b[2J'")
    with pytest.raises(unskew.InputError, match=r"_report\.json'; name a finished job"):
        shown(tmp_path)
    with pytest.raises(unskew.OutputError, match="cannot write"):
        shown(out[0], "-o", tmp_path / "absent/page.html")
    with pytest.raises(unskew.OutputError, match="would replace"):
        shown(out[0], "-o", out[0] / "_report.json")
    before = {path: path.read_bytes() for path in out[0].iterdir()}
    for source in out[0], out[0] / "_report.json":
        for name in "page.html", "part-00000", "_SUCCESS":
            with pytest.raises(unskew.OutputError, match="inside the job's output"):
                shown(source, "-o", out[0] / name)
    assert {path: path.read_bytes() for path in out[0].iterdir()} == before


def test_an_ordinary_job_loads_nothing_for_the_page(tmp_path):
    source = """
        import sys, unskew, unskew.cli.main
        str(unskew.from_items([1]).distinct().write_text("out").report)
        print({"jinja2", "msgspec", "unskew.reporting.drawing"} & set(sys.modules))
    """
    assert printed_by(tmp_path, source) == "set()\n"


def test_the_templates_are_declared_for_the_wheel():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    package = ROOT / "src/unskew/reporting"
    patterns = settings["package-data"]["unskew.reporting"]
    shipped = {path for pattern in patterns for path in package.glob(pattern)}
    assert shipped == {*package.rglob("*.html"), *package.rglob("*.css")} != set()
