"""Checks what a wheel holds, then installs it where no compiler is in reach and runs jobs on it.

Usage: python -m tests.wheel.check WHEEL    (`make dist` runs it)
"""

import io
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import venv
from pathlib import Path
from zipfile import ZipFile

from tests.support.paths import ROOT

SOURCE = ROOT / "src"
KERNEL_SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")


def expected_files():
    """All of the package, with each kernel in place of its sources."""
    names = {f"unskew/_cython_shared{KERNEL_SUFFIX}"}
    for path in (SOURCE / "unskew").rglob("[!.]*"):
        name = str(path.relative_to(SOURCE))
        if path.suffix == ".pyx":
            names.add(name.removesuffix(".pyx") + KERNEL_SUFFIX)
        elif path.is_file() and path.suffix not in (".pxd", ".pyc", ".so"):
            names.add(name)
    return names


def check_files(archive):
    files = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
    names, expected = {name for name in files if ".dist-info/" not in name}, expected_files()
    assert names == expected, f"it lacks {expected - names}, and should not hold {names - expected}"


def check_linux_kernels(archive):
    from elftools.elf.elffile import ELFFile  # which comes with auditwheel

    assert "manylinux" in Path(archive.filename).name, "its tag is not portable"
    for name in archive.namelist():
        if name.endswith(".so"):
            kernel = ELFFile(io.BytesIO(archive.read(name)))
            sections = {section.name for section in kernel.iter_sections()}
            assert not sections & {".symtab", ".debug_info"}, f"{name} is not stripped"
            tags = {tag["d_tag"] for tag in kernel.get_section_by_name(".dynamic").iter_tags()}
            assert not tags & {"DT_RPATH", "DT_RUNPATH"}, f"{name} names a folder of this machine"


def run_jobs(wheel):
    with tempfile.TemporaryDirectory() as folder:
        venv.create(f"{folder}/venv", symlinks=True)
        python = f"{folder}/venv/bin/python"
        pip = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--python", python]
        install = ["install", "--quiet", "--no-compile", "--only-binary", ":all:"]
        # With only this folder on PATH, no compiler can be found.
        variables = {**os.environ, "PATH": f"{folder}/venv/bin", "PYTHONPATH": ""}
        jobs = shutil.copy(Path(__file__).with_name("jobs.py"), folder)
        for command in [*pip, *install, f"{wheel}[pandas]"], [python, jobs]:
            subprocess.run(command, cwd=folder, env=variables, check=True)


if __name__ == "__main__":
    wheel = Path(sys.argv[1]).resolve()
    with ZipFile(wheel) as archive:
        check_files(archive)
        if sys.platform == "linux":
            check_linux_kernels(archive)
    run_jobs(wheel)
    print(f"{wheel.name} is whole, and needs no compiler.")
