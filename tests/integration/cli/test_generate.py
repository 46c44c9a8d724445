import errno
import math
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pytest
from click.testing import CliRunner

from unskew.cli import zipf
from unskew.cli.generate import generate
from unskew.errors import ConfigError, OutputError, StorageError

both_kinds = pytest.mark.parametrize("kind", ["words", "records"])


def generated_bytes(path: Path, *arguments: str) -> bytes:
    result = CliRunner().invoke(generate, [*arguments, "-o", str(path)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return path.read_bytes()


def keys_of(kind: str, data: bytes) -> Counter[bytes]:
    return Counter(data.split() if kind == "words" else (line[:10] for line in data.splitlines()))


def test_the_default_is_ten_words_a_line_of_about_six_bytes(tmp_path: Path) -> None:
    data = generated_bytes(tmp_path / "out", "--size", "1MB")
    line = re.compile(rb"([a-z]{2,12} ){9}[a-z]{2,12}\n")
    assert all(map(line.fullmatch, data.splitlines(keepends=True)))
    assert 5.5 < len(data) / len(data.split()) < 6.5


def test_frequent_words_are_shorter(tmp_path: Path) -> None:
    ranked = keys_of("words", generated_bytes(tmp_path / "out", "--size", "1MB")).most_common()
    lengths = [len(ranked[rank][0]) for rank in (0, 15, 250)]
    assert lengths[0] < lengths[1] < lengths[2]


def test_records_are_100_bytes_with_unique_payloads_in_no_order(tmp_path: Path) -> None:
    lines = generated_bytes(tmp_path / "out", "records", "--size", "1MB").splitlines(keepends=True)
    assert all(map(re.compile(rb"[a-z]{10}\t[a-z0-9]{88}\n").fullmatch, lines))
    assert len({line[11:] for line in lines}) == len(lines)
    assert sorted(lines) != sorted(lines, key=lambda line: line[:10])


def test_the_spelling_of_a_record_key_says_nothing_of_its_rank(tmp_path: Path) -> None:
    data = generated_bytes(tmp_path / "out", "records", "--size", "1MB")
    hottest = [key for key, _ in keys_of("records", data).most_common(50)]
    assert len({key[0] for key in hottest}) > 13


@both_kinds
@pytest.mark.parametrize("size", [1, 100, 101, 409_600, 409_601, 1_000_000])
def test_the_file_ends_with_the_line_that_reaches_the_size(
    tmp_path: Path, kind: str, size: int
) -> None:
    data = generated_bytes(tmp_path / "out", kind, "--size", str(size), "--keys", "100")
    assert data.endswith(b"\n")
    assert len(data) - len(data.splitlines(keepends=True)[-1]) < size <= len(data)


@both_kinds
@pytest.mark.parametrize(("keys", "skew"), [(1, 1.1), (7, 0), (50, 0.3), (200, 1.1), (10, 2.5)])
def test_rank_r_has_weight_r_to_the_minus_skew(
    tmp_path: Path, kind: str, keys: int, skew: float
) -> None:
    size = "1MB" if kind == "words" else "10MB"
    data = generated_bytes(
        tmp_path / "out", kind, "--size", size, "--keys", str(keys), "--skew", str(skew)
    )
    counts = sorted(keys_of(kind, data).values(), reverse=True)
    weights = [rank**-skew for rank in range(1, keys + 1)]
    for count, weight in zip(counts, weights, strict=True):
        expected = sum(counts) * weight / sum(weights)
        assert abs(count - expected) < 4 * math.sqrt(expected)


def test_no_two_words_are_spelled_alike(tmp_path: Path) -> None:
    # This seed draws one short spelling twice.
    data = generated_bytes(
        tmp_path / "out", "--size", "1MB", "--keys", "500", "--skew", "0", "--seed", "652"
    )
    assert len(keys_of("words", data)) == 500


@both_kinds
def test_the_seed_decides_the_bytes_and_the_spelling(tmp_path: Path, kind: str) -> None:
    first, again, other = (
        generated_bytes(tmp_path / name, kind, "--size", "500KB", "--keys", "100", "--seed", seed)
        for name, seed in [("first", "1"), ("again", "1"), ("other", "2")]
    )
    assert first == again
    assert len(keys_of(kind, first).keys() & keys_of(kind, other).keys()) < 5


def test_an_existing_file_is_replaced_only_on_request(tmp_path: Path) -> None:
    path = tmp_path / "out"
    path.write_bytes(b"precious")
    with pytest.raises(OutputError, match="--overwrite"):
        generated_bytes(path, "--size", "1KB", "--keys", "10")
    assert path.read_bytes() == b"precious"
    assert len(generated_bytes(path, "--size", "1KB", "--keys", "10", "--overwrite")) >= 1024
    assert list(tmp_path.iterdir()) == [path]


def test_a_folder_is_never_replaced(tmp_path: Path) -> None:
    with pytest.raises(OutputError, match="is a folder"):
        generated_bytes(tmp_path, "--overwrite")


def test_missing_folders_are_made(tmp_path: Path) -> None:
    assert generated_bytes(tmp_path / "new" / "out", "--size", "1KB", "--keys", "10")


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(OSError(errno.ENOSPC, "No space left on device"), StorageError), (SystemExit(3), None)],
)
def test_a_failure_keeps_the_old_file_and_leaves_no_other(
    tmp_path: Path,
    monkeypatch: pytest.MonkeyPatch,
    failure: BaseException,
    raised: type[Exception] | None,
) -> None:
    def fail_midway(keys: int, skew: float, seed: int) -> Iterator[bytes]:
        yield b"a first line\n"
        raise failure

    monkeypatch.setattr(zipf, "word_lines", fail_midway)
    path = tmp_path / "out"
    path.write_bytes(b"precious")
    result = CliRunner().invoke(generate, ["-o", str(path), "--overwrite"])
    assert isinstance(result.exception, raised or type(failure))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"precious"


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("--size", "0"),
        ("--size", "big"),
        ("--keys", "0"),
        ("--keys", "1000000000000"),
        ("--skew", "-1"),
        ("--skew", "nan"),
        ("--skew", "inf"),
        ("--seed", "-1"),
    ],
)
def test_a_bad_option_is_refused_by_name(tmp_path: Path, option: str, value: str) -> None:
    with pytest.raises(ConfigError, match=option):
        generated_bytes(tmp_path / "out", option, value)
    assert not list(tmp_path.iterdir())


def test_importing_the_command_does_not_import_numpy() -> None:
    probe = "import sys, unskew.cli.generate; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", probe]).returncode == 0
