"""The global random generators: seeds them alike in every run, or differently for an envelope."""

import functools
import random
import sys
from typing import Any

from syncscope.inside.after_import import after_import
from syncscope.inside.generators import generator_states

_SEEDERS = (("random", "seed"), ("numpy.random", "seed"), ("torch", "manual_seed"))


def seed_generators(seed: bool, offset: int) -> None:
    """The program's own seeds come later and win. `offset` is added to them all."""

    def prepare(module: str, name: str) -> None:
        seeder = getattr(sys.modules[module], name)

        @functools.wraps(seeder)
        def shifted(value: Any = None, /, **named: Any) -> Any:
            value = named.pop("seed", named.pop("a", value))
            return seeder((value + offset) % 2**32 if isinstance(value, int) else value, **named)

        if offset:
            setattr(sys.modules[module], name, shifted)
        if seed:
            seeder(offset)

    for module, name in _SEEDERS:
        after_import(module, functools.partial(prepare, module, name))


def reseed(generator: str, offset: int) -> None:
    """The new seed follows from the old state, so ranks that drew alike still do."""
    torch = sys.modules["torch"]
    if generator in (states := generator_states()):
        seed = (states[generator] + offset) % 2**32
        if generator == "random":
            random.seed(seed)
        elif generator == "numpy":
            sys.modules["numpy.random"].seed(seed)
        elif generator == "cuda":
            torch.cuda.manual_seed(seed)
        else:
            torch.default_generator.manual_seed(seed)
