"""What a job's workers take over from its caller."""

from unskew.frozen import frozen


@frozen(kw_only=True)
class JobEnvironment:
    """A job's functions, and its caller's process as it was when the job was submitted."""

    functions: bytes
    caller: str  # differs from one process to the next
    folder: str
    module_path: list[str]
    arguments: list[str]
    variables: dict[str, str]  # of os.environ
    submitted_ns: int
    # Pickles of the user's own modules; see `module_sources` and `module_values`.
    sources: bytes  # left empty for a worker whose last job had the same
    values: bytes
    settings: dict[str, bytes]  # pickled for each library; see `settings`
    libraries: tuple[str, ...]  # the modules that the functions name
    modules: bytes = b""  # a zip of the caller's own, for other machines
    copies: tuple[tuple[str, str], ...] = ()  # there: each of the caller's folders, and its copy
