"""A local output is prepared out of sight, and published in a second step."""

import os
from pathlib import Path

import pytest

from unskew.errors import OutputError
from unskew.storage.output_kinds import open_output
from unskew.storage.parts import OutputFile


def prepare(output, staging, text, names=("part-00000",)):
    files = []
    for number, name in enumerate(names):
        (source := Path(staging, str(number))).write_text(text)
        files.append(OutputFile(name=name, sources=(str(source),)))
    output.prepare(staging, files, "{}")


def write(path, text, names=("part-00000",)):
    output = open_output(str(path), True, [])
    with output.staged() as staging:
        prepare(output, staging, text, names)
        output.publish(staging)


def test_the_old_output_stays_until_the_new_one_is_published(tmp_path):
    write(tmp_path / "out", "old")
    output = open_output(str(tmp_path / "out"), True, [])
    with output.staged() as staging:
        prepare(output, staging, "new")
        assert (tmp_path / "out/part-00000").read_text() == "old"
        output.publish(staging)
    assert (tmp_path / "out/part-00000").read_text() == "new"
    assert os.listdir(tmp_path) == ["out"]


def test_an_output_that_is_prepared_but_not_published_leaves_nothing(tmp_path):
    output = open_output(str(tmp_path / "made/out"), False, [])
    with output.staged() as staging:
        prepare(output, staging, "new")
    assert os.listdir(tmp_path) == []


def test_an_output_that_appeared_meanwhile_is_refused_when_preparing(tmp_path):
    output = open_output(str(tmp_path / "out"), False, [])
    with output.staged() as staging:
        write(tmp_path / "out", "rival")
        with pytest.raises(OutputError, match="already exists"):
            prepare(output, staging, "new")


def test_a_file_put_into_the_old_output_between_the_steps_is_spared(tmp_path):
    write(tmp_path / "out", "old")
    output = open_output(str(tmp_path / "out"), True, [])
    with output.staged() as staging:
        prepare(output, staging, "new")
        (tmp_path / "out/notes").write_text("mine")
        with pytest.raises(OutputError, match="holds 'notes'"):
            output.publish(staging)
    assert (tmp_path / "out/notes").read_text() == "mine"


def test_a_private_output_that_appears_between_the_steps_stays_private(tmp_path):
    output = open_output(str(tmp_path / "out"), True, [])
    with output.staged() as staging:
        prepare(output, staging, "new")
        write(tmp_path / "out", "rival")
        (tmp_path / "out").chmod(0o700)
        output.publish(staging)
    assert (tmp_path / "out/part-00000").read_text() == "new"
    assert (tmp_path / "out").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("names", [["logs/a", "logs/a"], ["_SUCCESS"]])
def test_no_file_takes_the_name_of_another(tmp_path, names):
    with pytest.raises(OutputError, match=f"{names[0]!r} twice"):
        write(tmp_path / "out", "new", names)


@pytest.mark.parametrize(
    ("other", "overlaps"),
    [("a/b", True), ("a", True), ("a/b/c", True), ("link/b/", True), ("a/b2", False), ("c", False)],
)
def test_outputs_overlap_if_one_holds_the_other(tmp_path, other, overlaps):
    (tmp_path / "link").symlink_to("a")
    one, two = (open_output(f"{tmp_path}/{name}", False, []) for name in ("a/b", other))
    assert one.overlaps(two) is two.overlaps(one) is overlaps
