"""A folder of the user's own modules, on the module path."""

import importlib
import sys
import textwrap

import pytest


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, **sources):
        for name, source in sources.items():
            (path := self.folder / f"{name}.py").parent.mkdir(exist_ok=True)
            path.write_text(textwrap.dedent(source).lstrip())
        importlib.invalidate_caches()

    def load(self, **source):
        self.write(**source)
        return importlib.import_module(*source)


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.syspath_prepend(folder)
    yield Project(folder)
    for name, module in list(sys.modules.items()):
        if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(folder)):
            del sys.modules[name]
