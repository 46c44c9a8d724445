"""An engine's scratch folder.

Its name tells the host, the boot and the process that made it. So the next engine on that host can
remove the folder of a driver that was killed.
"""

import os
import sys
import tempfile

from unskew.errors import storage_errors
from unskew.scratch_paths import ROOT_PREFIX
from unskew.storage.acls import set_acls
from unskew.storage.output import sweep_staging
from unskew.storage.owned_folders import OwnedFolder, sweep

_OUTPUT_NOTE = "output-"


def open_scratch(parent: str | None) -> OwnedFolder:
    """Also removes what killed drivers left here and beside their outputs."""
    parent = os.path.abspath(parent or tempfile.gettempdir())
    sweep(parent, ROOT_PREFIX, _sweep_noted_outputs)
    with storage_errors(parent):
        scratch = OwnedFolder(parent, ROOT_PREFIX)
        if sys.platform == "darwin":  # where an inherited ACL beats the mode
            set_acls(scratch.path, {})
    return scratch


def note_output(scratch: str, name: str, output: str) -> str:
    """Records where a job stages its output, for a later sweep. Returns the note's path."""
    note = os.path.join(scratch, f"{_OUTPUT_NOTE}{name}")
    with storage_errors(note):
        os.symlink(output, note)
    return note


def _sweep_noted_outputs(scratch: str) -> None:
    for name in os.listdir(scratch):
        if name.startswith(_OUTPUT_NOTE):
            sweep_staging(os.readlink(os.path.join(scratch, name)))
