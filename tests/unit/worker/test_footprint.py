import sys
from types import ModuleType

import pytest

from unskew.worker.footprint import Footprint


@pytest.fixture
def modules(monkeypatch):
    own, library = ModuleType("own_module"), ModuleType("some_library")
    exec("seen = []\nlimit = 1\nclass Model:\n    size = 1", vars(own))
    exec("_cache = None\nlimit = 1", vars(library))
    for module in own, library:
        monkeypatch.setitem(sys.modules, module.__name__, module)
    return {"own": own, "library": library, "sys": sys}


@pytest.mark.parametrize("clean_tasks", [0, 2])
@pytest.mark.parametrize(
    ("task", "counts"),
    [
        ("own.limit = 2", True),
        ("own.added = 2", True),
        ("own.seen.append(1)", True),
        ("own.Model.size = 2", True),
        ("library.limit = 2", True),
        ("library.renamed = vars(library).pop('limit')", True),
        ("sys.modules['some_library'] = type(sys)('some_library')", True),
        ("del sys.modules['some_library']", True),
        ("library._cache = {}", False),
        ("library.submodule = sys", False),
    ],
)
def test_a_change_is_judged_alike_after_any_number_of_clean_tasks(
    modules, clean_tasks, task, counts
):
    footprint = Footprint(["own_module"], ["some_library"])
    assert not any(footprint.has_changed() for _ in range(clean_tasks))
    exec(task, modules)
    assert [footprint.has_changed(), footprint.has_changed()] == [counts, counts]


def test_a_library_that_is_added_again_is_compared_with_its_new_values(modules):
    footprint, library = Footprint([], ["some_library"]), modules["library"]
    assert not footprint.has_changed()
    library.limit = 2
    footprint.add_library("some_library")
    library.limit = 1
    assert footprint.has_changed()
