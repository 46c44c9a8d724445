"""Compiles the kernels. Everything else is declared in pyproject.toml."""

import os
import shutil
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

# Cython's support for memoryviews, classes and calls, which each kernel would otherwise repeat.
SHARED_MODULE = "unskew._cython_shared"
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
}
# The C is Cython's, so its warnings would only alarm whoever installs.
C_FLAGS = ["-g0", "-w"]
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


class BuildKernels(build_ext):
    """Runs Cython only for a build, so that metadata is quick to read and an sdist holds no C."""

    def build_extensions(self):
        self.check_tools()
        translated = cythonize(
            self.extensions,
            build_dir="build",
            include_path=["src"],
            compiler_directives=DIRECTIVES,
            shared_utility_qualified_name=SHARED_MODULE,
            nthreads=CORES,
            force=self.force,
            quiet=True,
        )
        sources = {extension.name: extension.sources for extension in translated}
        for extension in self.extensions:
            extension.sources = sources[extension.name]
        self.parallel = self.parallel or CORES
        # The Pythons of pyenv and conda name their own folder, from which no kernel loads anything.
        linker = self.compiler.linker_so
        self.compiler.linker_so = [word for word in linker if not word.startswith("-Wl,-rpath,")]
        super().build_extensions()

    def check_tools(self):
        compiler = self.compiler.compiler_so[0]
        if not shutil.which(compiler):
            sys.exit(
                f"unskew needs a C compiler, and {compiler!r} is not on PATH. Install one "
                "(build-essential on Debian and Ubuntu, `xcode-select --install` on macOS), "
                "or name one in CC."
            )
        if not any(Path(folder, "Python.h").exists() for folder in self.include_dirs):
            sys.exit(
                "unskew needs Python's headers, and Python.h is missing. "
                "Install python3-dev on Debian and Ubuntu, or python3-devel on Fedora."
            )


kernels = [
    Extension(
        ".".join(source.with_suffix("").parts[1:]),
        [str(source)],
        extra_compile_args=["-O3", *C_FLAGS],
    )
    for source in sorted(Path("src").rglob("*.pyx"))
]
shared = Extension(SHARED_MODULE, [], extra_compile_args=["-O2", *C_FLAGS])
# The Makefile compiles the kernels in one process while pip installs in another.
is_compiled_apart = bool(os.environ.get("UNSKEW_SKIP_KERNELS"))
setup(
    ext_modules=[] if is_compiled_apart else [shared, *kernels],
    cmdclass={"build_ext": BuildKernels},
)
