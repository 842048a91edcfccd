import random

import numpy as np
import pytest

from syncscope.inside.generators import advanced, generator_states

torch = pytest.importorskip("torch")


@pytest.mark.parametrize("kind", [np.random.MT19937, np.random.PCG64, np.random.Philox])
def test_each_draw_shows_in_its_own_generator(kind, request):
    usual = np.random.get_bit_generator()
    request.addfinalizer(lambda: np.random.set_bit_generator(usual))
    np.random.set_bit_generator(kind(0))
    for name, draw in {
        "torch": lambda: torch.rand(1),
        "numpy": lambda: np.random.rand(4),
        "random": random.random,
    }.items():
        before = generator_states()
        assert advanced(before, generator_states()) == []
        draw()
        assert advanced(before, generator_states()) == [name]
