"""Arrow is imported lazily only in the packages' `lazy_imports` modules."""

import ast
from pathlib import Path

import grimp
import pytest

import unskew

SOURCE = Path(unskew.__file__).parent
NAMED = {
    f"unskew.{name}.lazy_imports"
    for name in ["api", "columns", "driver", "operators", "storage", "worker"]
}


@pytest.fixture(scope="module")
def loaded_by():
    """Gives the modules that importing one loads."""
    graph = grimp.build_graph(
        "unskew", include_external_packages=True, exclude_type_checking_imports=True, cache_dir=None
    )

    def loaded(module):
        is_ours = module.startswith("unskew.")
        return graph.find_upstream_modules(module) if is_ours else {module.partition(".")[0]}

    return loaded


def lazy_modules():
    """Each module with one that it puts off."""
    for path in SOURCE.rglob("*.py"):
        owner = ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts)
        text = path.read_text()
        for node in ast.walk(ast.parse(text)) if "LazyModule(" in text else ():
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "LazyModule":
                yield owner, ast.literal_eval(node.args[0])


def test_only_the_named_modules_lead_from_a_module_without_arrow_to_one_with_it(loaded_by):
    owners = {
        owner
        for owner, module in lazy_modules()
        if module.startswith("pyarrow") or "pyarrow" in loaded_by(module) - loaded_by(owner)
    }
    # A subcommand puts off all its own code, so that `--help` need not load it.
    assert {owner for owner in owners if not owner.startswith("unskew.cli.")} == NAMED


def test_no_lazy_module_is_loaded_already(loaded_by):
    assert [(owner, module) for owner, module in lazy_modules() if module in loaded_by(owner)] == []
