import pytest

torch = pytest.importorskip("torch")

from syncscope.inside.trial.disturbance import Disturbance  # noqa: E402
from syncscope.inside.trial.sketches import sketch_each, sketch_rows  # noqa: E402


def random(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.mark.parametrize("seed", range(8))
def test_a_sketch_keeps_distances_roughly(seed):
    one, other = random(300, 70, seed=seed), random(300, 70, seed=seed + 99)
    rows = sketch_each([one, other])
    assert rows[0, 0] == pytest.approx(one.norm())
    assert 0.5 < (rows[0, 1:] - rows[1, 1:]).norm() / (one - other).norm() < 1.6


def test_one_changed_value_shows_and_the_memory_layout_does_not():
    one = random(8, 3, 20, 20)
    changed = one.clone()
    changed[5, 1, 7, 7] += 0.5
    rows = sketch_each([one, one.to(memory_format=torch.channels_last), changed])[:, 1:]
    assert [float((rows[0] - row).norm()) for row in rows[1:]] == pytest.approx([0, 0.5])


def test_a_batch_may_be_split_but_not_reordered():
    batch = random(12, 333)
    whole = sketch_rows(batch, 0, 4096)
    assert torch.allclose(whole, sketch_rows(batch[:5], 0, 4096) + sketch_rows(batch[5:], 5, 4096), rtol=1e-12)
    assert not torch.allclose(whole, sketch_rows(batch.flip(0), 0, 4096), rtol=0.1)


@pytest.mark.parametrize(("dtype", "trace"), [(torch.float32, 2e-7), (torch.bfloat16, 0)])
def test_a_disturbance_has_its_size_draws_nothing_and_comes_off(dtype, trace):
    weight, state = random(50, 50).to(dtype), torch.get_rng_state()
    original, disturbance = weight.clone(), Disturbance(1, 2**-7)
    disturbance.shift([weight])
    assert 0.4 < (weight - original).norm() / original.norm() / 2**-7 < 0.8
    assert 0.4 < (disturbance.blur(original) - original).norm() / original.norm() / 2**-7 < 0.8
    disturbance.restore()
    assert (weight - original).norm() <= trace * original.norm()
    assert torch.equal(state, torch.get_rng_state())
