"""The list of parts that makes an output complete where there is no rename.

It is the content of `_SUCCESS`, and gives each part's size:

    {"format": "unskew", "version": 1, "parts": {"k=1/part-00000-unskew-0123456789ab.csv": 52}}

A part's name tells that it needs such a list, also in a copy of the folder. A job with a
`mode` adds a random "commit", so that its list is like no earlier one. Readers ignore that.
"""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from posixpath import basename, dirname, join

from unskew.errors import InputError
from unskew.storage.file_systems import FileSystem

SUCCESS, REPORT = "_SUCCESS", "_report.json"
# Rejects may have a tag, which tells what later job replaces them.
PART_SUFFIX = r"(?:-for-[0-9a-f]{16})?(?:\.(?:csv|jsonl|parquet))?(?:\.(?:gz|bz2|zst|deflate))?"
# The group is the job's id.
PART = r"part-\d+-unskew-([0-9a-f]{12})" + PART_SUFFIX
PARTITION_FOLDER = r"[^_.=/][^=/]*=[^=/]*"
STAGING = r"_unskew-([0-9a-f]{12})"
_VERSION = 1


def manifest_of(sizes: Mapping[str, int], commit: str | None = None) -> bytes:
    fields = {"format": "unskew", "version": _VERSION, "parts": sizes}
    return json.dumps(fields | ({"commit": commit} if commit else {}), indent=1).encode()


def listed_parts(content: bytes | None, name: str) -> dict[str, int] | None:
    """None if it is another tool's, or that of an output that was renamed into place."""
    if not content or not re.match(rb'\s*\{\s*"format":\s*"unskew"', content):
        return None
    try:
        fields = json.loads(content)
        if fields["version"] == _VERSION:
            return {part: int(size) for part, size in fields["parts"].items()}
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{name!r} is damaged, so the output's parts are not known") from None
    raise InputError(
        f"{name!r} has version {fields['version']!r}, and this release reads {_VERSION}; "
        "upgrade unskew"
    )


class Manifests:
    """Those of one file system, each read once."""

    def __init__(self, file_system: FileSystem) -> None:
        self._files = file_system
        self._by_folder: dict[str, dict[str, int] | None] = {}

    def require_listed(self, name: str) -> None:
        """For a file that the user named. A part that was copied out alone is just a file."""
        output = self._output_of(name) if is_part(name) else None
        if output is not None and name not in (self._parts(output) or ()):
            raise InputError(
                f"{name!r} is left from another job, as {join(output, SUCCESS)!r} does not list "
                "it; read the folder instead"
            )

    def committed(
        self, names: Sequence[str], marks: Iterable[str], base: str, skipped: Set[str]
    ) -> list[str]:
        """The input among the files that were found under `base`, beside these `_SUCCESS` files.

        Nothing is asked about the parts in the `skipped` folders.
        """
        outputs = {dirname(mark) for mark in marks if self._parts(dirname(mark)) is not None}
        for name in {dirname(name): name for name in names if is_part(name)}.values():
            if (output := self._output_of(name)) is None:
                raise InputError(
                    f"{name!r} belongs to an incomplete output, with no {SUCCESS} that lists its "
                    "parts: its job is running or was killed, or the folder was copied in part"
                )
            outputs.add(output)
        if not outputs:
            return list(names)
        listed: set[str] = set()
        for output in sorted(outputs):
            listed.update(self._checked(output, base, skipped))
        return [name for name in names if name in listed or outputs.isdisjoint(_above(name))]

    def _checked(self, output: str, base: str, skipped: Set[str]) -> Iterator[str]:
        folder = base if output in _above(base) else output
        for name, size in (self._parts(output) or {}).items():
            if name.startswith(join(folder, "")) and skipped.isdisjoint(_above(name)):
                if (found := self._files.size_of(name, folder)) != size:
                    fault = "is missing" if found is None else f"has {found} bytes, not {size}"
                    raise InputError(
                        f"the output {output or '.'!r} is incomplete: {name!r} {fault}"
                    )
                yield name

    def _output_of(self, part: str) -> str | None:
        for folder in _above(part):
            if self._parts(folder) is not None:
                return folder
            if "=" not in basename(folder):
                break
        return None

    def _parts(self, folder: str) -> dict[str, int] | None:
        if folder not in self._by_folder:
            parts = listed_parts(self._files.read(mark := join(folder, SUCCESS)), mark)
            # Another pattern's thread may have read another version meanwhile.
            self._by_folder.setdefault(folder, parts and {join(folder, n): parts[n] for n in parts})
        return self._by_folder[folder]


def is_part(name: str) -> bool:
    return "-unskew-" in name and re.fullmatch(PART, basename(name)) is not None


def _above(name: str) -> Iterator[str]:
    while name != (name := dirname(name)):
        yield name
