"""Random draws never repeat between workers without an error."""

import os
import random
import secrets
from functools import partial

import numpy as np
import pytest

import unskew
from tests.support.processes import Gate
from unskew import from_items

RUNS_ON_RAY = True


def first_draws(draw, folder):
    """One in each of two processes."""
    folder.mkdir()
    gate = Gate(folder)

    def once_both_are_here(_):
        (gate.folder / str(os.getpid())).touch()
        gate.wait_for(2)
        return draw()

    return from_items([0]).union(from_items([1])).map(once_both_are_here).collect()


def test_global_generators_differ_between_workers(engine, project, tmp_path):
    helper = project.load(
        helper="""
        import random, numpy
        from random import getrandbits
        random.seed(0)
        numpy.random.seed(0)
        unseeded, unseeded_numpy = random.Random(), numpy.random.default_rng()

        def draw():
            return getrandbits(64), numpy.random.rand(), unseeded.random(), unseeded_numpy.random()
        """
    )
    bits, rand, below = random.getrandbits, np.random.rand, secrets.SystemRandom().random
    from_items(range(9)).map(lambda _: (random.seed(1), np.random.seed(1))).collect(split_size=1)
    for name, draw in ("own", lambda: (bits(64), rand(), below())), ("module", helper.draw):
        first, second = first_draws(draw, tmp_path / name)
        assert all(a != b for a, b in zip(first, second, strict=True)), name


@pytest.mark.parametrize(
    "make", [random.Random, np.random.default_rng, partial(np.random.RandomState, 1)]
)
def test_a_captured_generator_is_a_fault_once_it_is_drawn_from(engine, make):
    class Sampler:
        def __init__(self):
            self.source = rng

        def __call__(self, _):
            return self.source.random()

    rng, numbers = make(), from_items([1])
    draw = rng.random
    assert numbers.map(lambda n: rng and n).collect() == [1]
    for name, function in {
        "rng": lambda _: rng.random(),
        "draw": lambda _: draw(),
        "given": lambda _, given=rng: given.random(),
        "Sampler.source": Sampler(),
    }.items():
        with pytest.raises(unskew.ConfigError, match=f"`{name}`.*inside the function"):
            numbers.map(function).collect()


def test_spawning_from_a_captured_generator_is_a_fault(engine):
    rng = np.random.default_rng()
    with pytest.raises(unskew.ConfigError, match="`rng`"):
        from_items([1]).map(lambda _: rng.spawn(1)[0].random()).collect()


@pytest.mark.parametrize("make", ["random.Random(7)", "numpy.random.default_rng(2**127 + 7)"])
def test_a_modules_seeded_generator_is_a_fault_once_it_is_drawn_from(engine, project, make):
    source = f"import random, numpy\nheld = {{'rng': {make}}}\ndraw = lambda: held['rng'].random()"
    helper = project.load(helper=source)
    project.write(late=source)
    assert from_items([1]).map(lambda _: len(helper.held)).collect() == [1]
    with pytest.raises(unskew.ConfigError, match=r"`helper\.held`"):
        from_items([1]).map(lambda _: helper.draw()).collect()
    with pytest.raises(unskew.ConfigError, match=r"`late\.held`"):
        from_items([1]).map(lambda _: __import__("late").draw()).collect()


def test_a_generator_that_the_function_makes_or_seeds_gives_the_sequential_answer(engine, project):
    helper = project.load(helper="import random\nrng = random.Random(0)")
    python, legacy, modern = random.Random(), np.random.RandomState(), np.random.default_rng()

    def draws(item):
        n, carried = item
        for each in python, helper.rng, random:
            each.seed(n)
        legacy.seed(n)
        modern.bit_generator.state = np.random.PCG64(n).state
        generators = python, helper.rng, random, legacy, modern, np.random.default_rng(n), carried
        return [each.random() for each in generators]

    items = [(n, random.Random(n)) for n in range(20)]
    assert from_items(items).map(draws).collect(split_size=4000) == list(map(draws, items))


@pytest.mark.parametrize("make", [random.Random, np.random.default_rng, np.random.RandomState])
def test_a_class_may_make_a_generator_only_with_no_seed(engine, make):
    class Sampler:
        def __init__(self, seed):
            self.source = make(seed)

        def __call__(self, _):
            return self.source.random()

    assert len(set(from_items(range(9)).map(partial(Sampler, None)).collect(split_size=1))) == 9
    with pytest.raises(unskew.ConfigError, match=r"`Sampler\.source`"):
        from_items([1]).map(partial(Sampler, 0)).collect()
