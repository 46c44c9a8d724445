"""Every public name has a docstring with an example, and the example gives what it shows."""

import doctest
import inspect

import pytest

import unskew
from unskew.reporting.report import Report

ENGINE_WORKERS = 1


def public_names():
    for module in unskew, unskew.planning:
        for name in module.__all__:
            if not inspect.ismodule(value := getattr(module, name)):
                yield name, value
    for owner in unskew.Dataset, unskew.Engine, unskew.Run, unskew.planning.Plan:
        for name, value in inspect.getmembers(owner):
            if not name.startswith("_"):
                yield f"{owner.__name__}.{name}", value
    yield from {"Report": Report, "to_dict": Report.to_dict, "to_json": Report.to_json}.items()


def run_example(name, value, **names):
    example = doctest.DocTestParser().get_doctest(value.__doc__ or "", names, name, None, None)
    assert example.examples, f"{name} has no example"
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(example).failed


PUBLIC = dict(public_names())


@pytest.mark.parametrize("name", PUBLIC)
def test_the_example_of(name, engine, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prices.csv").write_text("item,price\ntea,3\njam,5\n")
    run_example(name, PUBLIC[name], unskew=unskew)


@pytest.mark.stress
def test_the_examples_for_spark():
    import unskew.spark
    from tests.support.spark_session import spark_session

    functions = {name: getattr(unskew.spark, name) for name in unskew.spark.__all__}
    with spark_session("local[1]", {"spark.sql.shuffle.partitions": "2"}) as spark:
        for name, function in functions.items():
            run_example(name, function, spark=spark, **functions)
