"""Keeps random draws from repeating between workers.

The global generators are seeded anew. Any other that a job brings along has the same state in every
worker, so the job fails if it draws from one that it has not seeded itself.
"""

import contextlib
import dis
import sys
from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from types import FunctionType
from typing import Any

from unskew.caller.bytecode import nested_code
from unskew.errors import ConfigError
from unskew.shuffle.pickle_reducers import is_generator

_SEEDERS = ("seed", "setstate", "set_state")
# What imports seeded from the system, so that each worker's differs.
_independent: dict[int, Any] = {}
_system_entropy: set[int] = set()


def seed_globals(unless: dict[str, object] | None = None) -> None:
    """`unless` has the states, from `global_states`, that may stay."""
    for name, generator in _globals().items():
        if unless is None or unless.get(name) != _state(generator):
            generator.seed()


def global_states() -> dict[str, object]:
    return {name: _state(generator) for name, generator in _globals().items()}


@contextlib.contextmanager
def noting_system_seeds() -> Iterator[None]:
    """A generator does not remember where its seed came from, so this watches it being seeded."""
    random: Any = __import__("random")
    if not hasattr(random, "_urandom"):  # one of the user's modules has its name
        yield
        return
    seed, setstate, urandom = random.Random.seed, random.Random.setstate, random._urandom

    def noted_seed(generator: Any, a: object = None, version: int = 2) -> None:
        seed(generator, a, version)
        _independent.pop(id(generator), None)
        if a is None:
            _independent[id(generator)] = generator

    def noted_setstate(generator: Any, state: object) -> None:
        setstate(generator, state)
        _independent.pop(id(generator), None)

    def noted_urandom(size: int) -> bytes:  # NumPy's entropy comes through `secrets`
        _system_entropy.add(int.from_bytes(drawn := urandom(size)))
        return bytes(drawn)

    random.Random.seed, random.Random.setstate = noted_seed, noted_setstate
    random._urandom = noted_urandom
    try:
        yield
    finally:
        random.Random.seed, random.Random.setstate, random._urandom = seed, setstate, urandom


class GeneratorWatch:
    def __init__(self, names: Callable[[], Iterable[tuple[str, Any]]]) -> None:
        """`names` gives all that the job holds. It is slow, so it is called only after a draw."""
        self._names = names
        self._states: dict[int, tuple[Any, object]] = {}
        self._drawn: list[Any] = []
        # The job has seeded one, which another job would then draw from.
        self.has_seeded = False

    def add(self, objects: Iterable[Any]) -> None:
        shared = set(map(id, _globals().values()))
        generators = [thing for thing in objects if is_generator(thing)]
        inner = {id(part) for generator in generators for part in _inner_parts(generator)}
        for generator in generators:
            if id(generator) not in shared | inner and id(generator) not in self._states:
                self._states[id(generator)] = generator, _state(generator)
                if _is_pythons(generator):
                    for method in "seed", "setstate":
                        setattr(generator, method, self._seeder(generator, method))

    def require_undrawn(self) -> None:
        changed = [
            generator
            for generator, state in list(self._states.values())
            if _state(generator) != state
        ]
        held = list(self._names()) if changed or self._drawn else []
        for generator in [*self._drawn, *changed]:
            names = [name for name, value in held if value is generator and name]
            # NumPy's types cannot be given a method that tells of a new seed.
            if not _is_pythons(generator) and _is_seeded_by_name(names, held):
                self.has_seeded = True
            elif not _is_independent(generator):
                raise _repeating_error(generator, names)
            self._states.pop(id(generator), None)

    def _seeder(self, generator: Any, method: str) -> Callable[..., None]:
        def seed(*arguments: Any, **keywords: Any) -> None:
            _, state = self._states.pop(id(generator), (None, None))
            if state is not None and state != _state(generator) and not _is_independent(generator):
                self._drawn.append(generator)
            self.has_seeded = True
            getattr(type(generator), method)(generator, *arguments, **keywords)

        return seed


def _globals() -> dict[str, Any]:
    homes = ("random", "_inst"), ("numpy.random.mtrand", "_rand")
    found = {name: getattr(sys.modules.get(module), name, None) for module, name in homes}
    return {name: generator for name, generator in found.items() if generator is not None}


def _is_pythons(generator: object) -> bool:
    return hasattr(generator, "getstate")


def _inner_parts(generator: Any) -> list[Any]:
    """Of NumPy's: its bit generator, and then that one's seed sequence."""
    inner = getattr(generator, "_bit_generator", None) or getattr(generator, "_seed_seq", None)
    return [] if inner is None else [inner, *_inner_parts(inner)]


def _state(generator: Any) -> object:
    if _is_pythons(generator):
        return generator.getstate()
    parts = [generator, *_inner_parts(generator)]
    return [_comparable(part.state) for part in parts if hasattr(part, "state")]


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return {name: _comparable(value) for name, value in state.items()}
    return state.tobytes() if hasattr(state, "tobytes") else state


def _is_independent(generator: Any) -> bool:
    entropy = getattr([generator, *_inner_parts(generator)][-1], "entropy", None)
    return id(generator) in _independent or (type(entropy) is int and entropy in _system_entropy)


def _is_seeded_by_name(names: list[str], held: list[tuple[str, Any]]) -> bool:
    """Whether a function has `rng.seed`, `rng.set_state` or `rng.bit_generator.state = `."""
    last_names = {name.rpartition(".")[2] for name in names}
    for function in {value for _, value in held if type(value) is FunctionType}:
        for code in nested_code(function.__code__):
            steps = [step for step in dis.get_instructions(code) if step.argval != "bit_generator"]
            for before, step in pairwise(steps):
                sets_state = (step.opname, step.argval) == ("STORE_ATTR", "state")
                is_seeding = sets_state or (step.opcode in dis.hasname and step.argval in _SEEDERS)
                if is_seeding and isinstance(before.argval, str) and before.argval in last_names:
                    return True
    return False


def _repeating_error(generator: object, names: list[str]) -> ConfigError:
    name = f"`{names[0]}`" if names else f"of type {type(generator).__name__}"
    return ConfigError(
        f"a function drew from the random generator {name}, whose copy in every worker gives the "
        "same numbers; make the generator inside the function, with a seed from the record or "
        "none, or in the __init__ of a class with __call__, with no seed"
    )
