"""The other jobs that write an output on a store, as their objects show them.

_unskew-<id>/claim     names the job's process; without it, the job cannot publish
_unskew-<id>/append    the job has a `mode`
_unskew-<id>/turn      a job without one is publishing
"""

import os
import re
from collections.abc import Iterable, Mapping

from unskew.storage.file_entry import FileEntry
from unskew.storage.manifests import PART, PARTITION_FOLDER, STAGING
from unskew.storage.owned_folders import has_died
from unskew.storage.stores import Client

PART_PATH = rf"(?:{PARTITION_FOLDER}/)*{PART}"
STAGED_FILE = rf"{STAGING}/[^/]+"
TURN, APPEND = rf"{STAGING}/turn", rf"{STAGING}/append"
# A job that has written nothing for so long is taken for dead.
_IDLE_S, _IDLE_IN_TURN_S = 24 * 3600, 3600

# An output's objects, by their names inside it.
Files = Mapping[str, FileEntry]


def new_id() -> str:
    return os.urandom(6).hex()


def jobs_of(pattern: str, names: Iterable[str]) -> set[str]:
    return {match[1] for name in names if (match := re.fullmatch(pattern, name))}


def is_dead(job: str, files: Files, client: Client) -> bool:
    """If this errs, that job fails for lack of its claim, and nothing is lost."""
    if (claim := files.get(f"_unskew-{job}/claim")) is None:
        return True
    # By the store's own clock: the job that asks has just written an object.
    now_ns = max(entry.modified_ns for entry in files.values())
    last_ns = max(entry.modified_ns for name, entry in files.items() if job in name)
    if (now_ns - last_ns) / 1e9 > (_IDLE_IN_TURN_S if f"_unskew-{job}/turn" in files else _IDLE_S):
        return True
    owner = (client.read(claim.name) or b"").decode(errors="replace")
    return has_died(owner, claim.modified_ns / 1e9)
