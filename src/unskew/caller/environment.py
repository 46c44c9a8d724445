"""What a job's workers take over from its caller."""

from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any

from unskew.caller.logs import Loggers
from unskew.frozen import frozen
from unskew.scratch_paths import Extent

if TYPE_CHECKING:
    from unskew.caller.blobs import Packed


@frozen(kw_only=True)
class JobEnvironment:
    """A job's functions, and its caller's process as it was when the job was submitted."""

    functions: "Packed"
    caller: str  # differs from one process to the next
    folder: str
    module_path: list[str]
    arguments: list[str]
    variables: dict[str, str]  # of os.environ
    submitted_ns: int
    # Pickles of the user's own modules; see `module_sources` and `module_state`.
    sources: bytes  # left empty for a worker whose last job had the same
    values: bytes
    settings: dict[str, bytes]  # pickled for each library; see `settings`
    libraries: tuple[str, ...]  # the modules that the functions name
    loggers: Loggers
    # The `linecache` entries of a notebook's cells, which no file holds.
    cells: Mapping[str, Any]
    blobs: Mapping[str, Extent] = field(default_factory=dict)  # the driver's files, by digest
    modules: bytes = b""  # a zip of the caller's own, for other machines
    folder_names: frozenset[str] = frozenset()  # some of those in `folder`, for other machines
    copies: tuple[tuple[str, str], ...] = ()  # there: each of the caller's folders, and its copy
