"""Takes a job's own modules and environment to the nodes. Libraries must be installed there."""

import contextlib
import io
import os
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import islice

from xxhash import xxh3_128_hexdigest as digest

from unskew.caller.environment import JobEnvironment
from unskew.caller.modules import is_user_path
from unskew.errors import ConfigError, storage_errors
from unskew.node.launcher import THREAD_POOLS

_MOST_BYTES = 100 << 20
_LARGEST_DATA_FILE = 1 << 20
_MOST_NAMES = 1000
_CODE = (".py", ".so")
# These describe a machine, not a job.
_MACHINE_VARIABLES = {
    "HOME",
    "HOSTNAME",
    "LOGNAME",
    "OLDPWD",
    "PATH",
    "PWD",
    "SHELL",
    "TMPDIR",
    "USER",
}
_MACHINE_PREFIXES = ("CONDA_", "CUDA_", "DYLD_", "LD_", "PYTHON", "RAY_", "VIRTUAL_ENV", "XDG_")
# These do if the machine has them: its identity in a cloud, and where its tools are installed.
_NODE_PREFIXES = (
    "ARROW_LIBHDFS_DIR",
    "AWS_CONTAINER_",
    "AWS_ROLE_",
    "AWS_WEB_IDENTITY_",
    "AZURE_FEDERATED_",
    "CLASSPATH",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "HADOOP_CONF_DIR",
    "HADOOP_HOME",
    "JAVA_HOME",
    "KUBERNETES_",
    "NVIDIA_",
)


def with_modules(environment: JobEnvironment) -> JobEnvironment:
    """Adds a zip of the module path's folders that are not libraries, each under its number."""
    files, size = [], 0
    for number, folder in enumerate(_user_module_folders(environment)):
        for path in _module_files(folder):
            status = os.stat(path)
            if path.endswith(_CODE) or status.st_size <= _LARGEST_DATA_FILE:
                name = f"{number}/{os.path.relpath(path, folder)}"
                files.append((name, path, status.st_size, status.st_ctime_ns))
                size += status.st_size
            if size > _MOST_BYTES:
                raise ConfigError(
                    f"the job's own modules, in {folder!r} and before it on the module path, are "
                    f"over {_MOST_BYTES >> 20} MB; install the large packages on the nodes instead"
                )
    names = _some_names(environment.folder)
    return replace(environment, modules=_zipped(tuple(files)), folder_names=names)


def _some_names(folder: str) -> frozenset[str]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return frozenset(entry.name for entry in islice(entries, _MOST_NAMES))
    return frozenset()


def with_callers_paths(text: str, environment: JobEnvironment, root: str) -> str:
    """A traceback should name the files that the user can open, not a node's copies."""
    for number, folder in enumerate(_user_module_folders(environment)):
        text = text.replace(f"{_folder_on_node(environment, root)}/{number}/", folder)
    return text


def _user_module_folders(environment: JobEnvironment) -> list[str]:
    folders = (os.path.join(environment.folder, entry, "") for entry in environment.module_path)
    return list(filter(is_user_path, dict.fromkeys(folders)))


def _folder_on_node(environment: JobEnvironment, root: str) -> str:
    return f"{root}/modules-{digest(environment.modules)}"


def _module_files(folder: str) -> Iterator[str]:
    """Its modules, and all that is in its packages."""
    for name in sorted(os.listdir(folder)) if os.access(folder, os.R_OK | os.X_OK) else ():
        path = os.path.join(folder, name)
        if name.endswith(_CODE) and _is_readable(path):
            yield path
        elif name.isidentifier() and name != "unskew" and _is_package(path):
            for parent, children, names in os.walk(path):
                children[:] = sorted(
                    child for child in children if not child.startswith((".", "__py"))
                )
                yield from filter(_is_readable, (os.path.join(parent, n) for n in sorted(names)))


def _is_package(path: str) -> bool:
    """A folder with no `__init__.py` counts only if it has been imported."""
    imported = sys.modules.get(os.path.basename(path))
    return os.path.isfile(f"{path}/__init__.py") or path in getattr(imported, "__path__", ())


def _is_readable(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


@lru_cache(1)
def _zipped(files: Sequence[tuple[str, str, int, int]]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, path, _, _ in files:
            with storage_errors(path), open(path, "rb") as file:
                # With no time, so that the same content has the same hash.
                archive.writestr(zipfile.ZipInfo(name), file.read(), zipfile.ZIP_DEFLATED, 1)
    return packed.getvalue()


def on_node(
    environment: JobEnvironment, root: str, working_dir: str | None, variables: Mapping[str, str]
) -> JobEnvironment:
    """`working_dir` is the node's copy of that of Ray's runtime environment, if there is one."""
    folder = _folder_on_node(environment, root)
    with storage_errors(folder):
        if not os.path.isdir(folder):
            os.makedirs(draft := f"{folder}.draft", exist_ok=True)
            zipfile.ZipFile(io.BytesIO(environment.modules)).extractall(draft)
            os.rename(draft, folder)
    originals = enumerate(_user_module_folders(environment))
    copies = tuple((original, f"{folder}/{number}/") for number, original in originals)
    unzipped = [copy.removesuffix("/") for _, copy in copies if os.path.isdir(copy)]
    return replace(
        environment,
        modules=b"",
        copies=copies,
        folder=_working_folder(environment, working_dir) or folder,
        module_path=[*unzipped, *sys.path],
        variables=node_variables(environment.variables, variables),
    )


def _working_folder(environment: JobEnvironment, working_dir: str | None) -> str | None:
    """Every machine may have a folder such as /home/ray, but without the caller's files."""
    if not os.access(callers := environment.folder, os.X_OK):
        return working_dir
    shipped = environment.folder_names.intersection(os.listdir(working_dir) if working_dir else ())
    has_all = all(os.path.lexists(os.path.join(callers, name)) for name in shipped)
    return callers if has_all else working_dir


def node_variables(callers: Mapping[str, str], nodes: Mapping[str, str]) -> dict[str, str]:
    """A job's variables on a node: the caller's, but for those that describe a machine."""
    shipped = {
        name: value
        for name, value in callers.items()
        if name not in _MACHINE_VARIABLES and not name.startswith(_MACHINE_PREFIXES)
    }
    kept = {name: value for name, value in nodes.items() if name.startswith(_NODE_PREFIXES)}
    # Each worker has reserved one core.
    defaults = {**nodes, **dict.fromkeys(THREAD_POOLS, "1"), "PYTHONHASHSEED": "0"}
    return defaults | shipped | kept
