"""A project that depends on unskew is the user's own code, also once it is installed."""

import importlib
import os
import shutil
import sys

import pytest

from unskew import from_items
from unskew.caller.modules import is_user_path

SETTINGS = """
import pathlib

RATE = 1

def view(_):
    return RATE, pathlib.Path(__file__).with_name("data.txt").read_text()
"""


def install(folder, requirement, files):
    headers = f"Metadata-Version: 2.1\nName: shop\nRequires-Dist: {requirement}\n"
    record = "".join(f"{name},sha256=0,1\n" for name in files)
    about = {"shop-1.dist-info/METADATA": headers, "shop-1.dist-info/RECORD": record}
    for name, text in (files | about).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture
def settings(tmp_path, monkeypatch):
    files = {"shop/__init__.py": "", "shop/settings.py": SETTINGS, "shop/data.txt": "data"}
    for machine in "node", "caller":
        install(folder := tmp_path / machine / "site-packages", "unskew>=0.1", files)
        monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("shop.settings")
    del sys.modules["shop"], sys.modules["shop.settings"]


def test_a_job_has_the_values_that_were_set_in_an_installed_project(engine, settings):
    for rate in 5, 1, 7:
        settings.RATE = rate
        assert from_items([0]).map(settings.view).collect() == [(rate, "data")]


def test_a_worker_uses_its_own_installation_if_it_lacks_the_callers(engine, settings, tmp_path):
    shutil.rmtree(tmp_path / "caller")
    settings.RATE = 5
    assert from_items([0]).map(settings.view).collect() == [(5, "data")]


def test_a_project_may_be_installed_after_its_folder_was_first_looked_at(tmp_path):
    """As by `%pip install` in a notebook, or under a server that is running."""
    (folder := tmp_path / "site-packages").mkdir()
    os.utime(folder, (0, 0))  # or both changes could fall within one tick of the clock
    assert not is_user_path(f"{folder}/numpy/__init__.py")
    install(folder, "unskew", {"shop/__init__.py": ""})
    assert is_user_path(f"{folder}/shop/__init__.py")


@pytest.mark.parametrize(
    ("requirement", "is_own"),
    [
        ("unskew", True),
        ("Unskew[pandas] (>=0.1) ; python_version >= '3.11'", True),
        ("unskew @ file:///wheels/unskew.whl", True),
        ("unskew; extra == 'parallel'", False),
        ("unskew-tools", False),
        ("numpy\n\nRequires-Dist: unskew", False),  # in the description
    ],
)
def test_only_a_package_that_depends_on_unskew_is_the_users(tmp_path, requirement, is_own):
    folder = tmp_path / "site-packages"
    install(folder, requirement, dict.fromkeys(["shop/__init__.py", "till.py", "shared/a.py"], ""))
    for name in "shop", "shop/__init__.py", "shop/deep/er.py", "till.py":
        assert is_user_path(f"{folder}/{name}") == is_own
    for name in "", "shopping/__init__.py", "shared/b.py":
        assert not is_user_path(f"{folder}/{name}")
