"""Finds the programs that some tests need, and fetches those that conda-forge has.

Usage: python -m tests.support.programs java|s3    (fetches it into this environment, if missing)

The Makefile runs this while pip still installs, so it imports only the standard library.
"""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

_INSTALLERS = ("micromamba", "mamba", "conda")
_OR_FETCH = "or install micromamba, with which `make test` fetches it"


class MissingProgram(Exception):
    """It skips the test that raises it, except under CI."""


@dataclass(frozen=True)
class Program:
    name: str
    find: Callable[[], str | None]
    remedy: str

    def require(self):
        """Returns its path."""
        if path := self.find():
            return path
        raise MissingProgram(f"{self.name} is missing: {self.remedy}")


def _first_on_path(*names):
    return next(filter(None, map(shutil.which, filter(None, names))), None)


def _find_chromium():
    return _first_on_path(
        os.environ.get("CHROMIUM"),
        "chromium",
        "chromium-browser",
        "google-chrome",
        "/Applications/Chromium.app/Contents/MacOS/Chromium",
        "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    )


def _find_java_home():
    homes = [os.environ.get("JAVA_HOME"), f"{sys.prefix}/java/lib/jvm"]
    for name in [*(f"{home}/bin/java" for home in homes if home), "java"]:
        if path := shutil.which(name):
            command = [path, "-XshowSettings:properties", "-version"]
            said = subprocess.run(command, capture_output=True, text=True).stderr
            settings = dict(re.findall(r"(java\.[\w.]+) = (.*)", said))
            if float(settings.get("java.specification.version", 0)) >= 17:
                return settings["java.home"]
    return None


def _find_ray():
    spec = importlib.util.find_spec("ray")
    return spec and spec.origin


CHROMIUM = Program(
    "Chromium", _find_chromium, "put it or Chrome on PATH, or give its path in CHROMIUM"
)
JAVA = Program("Java 17 or later", _find_java_home, f"put it on PATH, {_OR_FETCH}")
S3_SERVER = Program(
    "The S3 server",
    lambda: _first_on_path(f"{sys.prefix}/s3/bin/weed", "weed"),
    f"put the `weed` of SeaweedFS 4.18 or later on PATH, {_OR_FETCH}",
)
RAY = Program("Ray", _find_ray, "use a Python that it has wheels for, 3.11 to 3.14")

# By the folder that each goes into. SeaweedFS 4.09 loses names from listings of more than a page.
_PACKAGES = {"java": (JAVA, "openjdk>=17,<22"), "s3": (S3_SERVER, "seaweedfs=4.18")}


def fetch(folder):
    """A failure is no error, since the tests that need the program then skip."""
    program, package = _PACKAGES[folder]
    installer = _first_on_path(*_INSTALLERS)
    if installer is None or program.find():
        return
    prefix = Path(sys.prefix, folder)
    print(f"Fetching {package} from conda-forge into {prefix}", flush=True)
    options = ["--quiet", "--yes", "--prefix", prefix, "--override-channels", "-c", "conda-forge"]
    if subprocess.call([installer, "create", *options, package]):
        shutil.rmtree(prefix, ignore_errors=True)
        print(f"Could not fetch {package}. The tests go on without it.", file=sys.stderr)


if __name__ == "__main__":
    fetch(sys.argv[1])
