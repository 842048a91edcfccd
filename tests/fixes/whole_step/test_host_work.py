"""What the step does to a batch or to random numbers on the host is done again before each replay."""

import random

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from fixes.whole_step import simulated_cuda  # noqa: E402
from torch.autograd import Variable  # noqa: E402

from syncscope.fixes.whole_step import cuda_graph  # noqa: E402
from syncscope.fixes.whole_step.cuda_graph import drawn, eagerly, graphed  # noqa: E402

HOST = torch.float64


@pytest.fixture
def up(device, monkeypatch):
    """Uploads a tensor. In the simulation, float64 stands for the host's memory."""
    if device == "cpu":
        monkeypatch.setattr(simulated_cuda, "HOST", HOST)
        monkeypatch.setattr(cuda_graph, "_on_gpu", lambda each: isinstance(each, torch.Tensor) and each.dtype != HOST)
    return _Uploader(device)


class _Uploader:
    def __init__(self, device):
        self.device = device

    def __call__(self, tensor):
        return tensor.to(self.device, torch.float32)


def _noise(*shape):
    return torch.randn(*shape, dtype=HOST)


def _run(t, prepare):
    t.model[2].p = 0  # The simulation has one generator for both sides.
    return t.run(batch=lambda _: _noise(6, 4), loss=lambda x: t.loss(prepare(x)))


def _late_noise(up, x):
    noise = _noise(x.shape)
    scaled = noise * 0.1
    return up(x) + up(scaled)


def _constant_that_changes_later(up, x):
    scale = torch.ones(4, dtype=HOST)
    first = x * scale
    scale.add_(1)
    return up(first * scale)


REPLAYED = {
    "a batch": lambda up, x: up(x),
    "a padded batch": lambda up, x: up(torch.cat([x[:, :2], torch.zeros(len(x), 2, dtype=HOST)], 1)),
    "a batch in two parts": lambda up, x: up(x[:3]) * up(x[3:]),
    "a batch in a Variable": lambda up, x: up(Variable(x.data).to(HOST)),
    "a batch that is copied in": lambda up, x: torch.empty(6, 4, device=up.device).copy_(x),
    "noise that is uploaded later": _late_noise,
    "noise that fills a tensor": lambda up, x: up(x) + up(torch.empty(x.size(), dtype=HOST).normal_()),
    "noise that is never used": lambda up, x: (_noise(3), up(x))[1],
    "a sum in place": lambda up, x: up(torch.ones(6, 4, dtype=HOST).add_(x)),
    "a constant that changes later": _constant_that_changes_later,
    "constants in between": lambda up, x: up(torch.ones(4, dtype=HOST)) * up(x) + up(torch.arange(4, dtype=HOST)),
    "drawn() of the batch's shape": lambda up, x: drawn(lambda: up(_noise(*x.shape))),
    "drawn() in between": lambda up, x: up(_noise(4)) * drawn(lambda: up(_noise(6, 4))) + up(_noise(4) * x),
}


@pytest.mark.parametrize("kind", REPLAYED)
def test_is_replayed(agrees, up, kind):
    assert agrees(lambda t: _run(t, lambda x: REPLAYED[kind](up, x))).replays >= 19


def _filled_in_part(up, x):
    whole = torch.zeros(6, 4, dtype=HOST)
    whole[:3] = x[:3]
    return up(whole)


EAGER = {
    "item": lambda up, x: up(x) * x[0, 0].item(),
    "tolist": lambda up, x: up(x) * x.tolist()[0][0],
    "numpy": lambda up, x: up(torch.from_numpy(x.numpy() * 2)),
    "an array": lambda up, x: up(torch.from_numpy(np.tanh(np.asarray(x)))),
    "a list of its items": lambda up, x: up(x) * up(torch.tensor([x[0, 0], x[1, 1], x[2, 2], x[3, 3]])),
    "a lone random number": lambda up, x: up(x) * _noise(()),
    "a test of a random number": lambda up, x: up(x) * (2 if float(_noise(1)) > 0 else 1),
    "a change of the batch": lambda up, x: up(x.mul_(2)),
    "a part of a constant": _filled_in_part,
    "drawn() of the batch as a list": lambda up, x: drawn(lambda: up(_noise(6, 4) * x.tolist()[0][0])),
    "drawn() of the batch": lambda up, x: drawn(lambda: up(x * _noise(4))),
}


@pytest.mark.parametrize("kind", EAGER)
def test_runs_eagerly(agrees, up, kind):
    assert agrees(lambda t: _run(t, lambda x: EAGER[kind](up, x))).replays == 0


OPERATORS = [
    lambda a, b: a + b,
    lambda a, b: a.add_(b.clone(), alpha=0.5),
    lambda a, b: a.view(4, 6).view(6, 4),
    lambda a, b: a.data,
    lambda a, b: a.clone(),
    lambda a, b: a.normal_(),
    lambda a, b: a.zero_(),
    lambda a, b: a[:3].mul_(0.5).repeat(2, 1),
    lambda a, b: torch.cat(a.chunk(2)[::-1]),
    lambda a, b: torch.mul(a.clone(), 0.5, out=b),
    lambda a, b: a.type_as(b),
    lambda a, b: _noise(6, 4),
    lambda a, b: torch.ones(6, 4, dtype=HOST),
    lambda a, b: torch.tensor([[1.0, 2, 3, 4]] * 6, dtype=HOST),
    lambda a, b: torch.from_numpy(np.ones((6, 4))),
    lambda a, b: torch.as_tensor(np.ones((6, 4))),
]


@pytest.mark.parametrize("seed", range(12))
def test_random_work_with_views_and_changes_in_place_keeps_its_results(agrees, up, seed):
    pick = random.Random(seed)
    lines = [(pick.choice(OPERATORS), *pick.choices(range(count), k=3)) for count in range(2, 9)]

    def prepare(x):
        tensors, total = [x.clone(), torch.zeros(6, 4, dtype=HOST)], 0
        for operator, first, second, uploaded in lines:
            tensors.append(operator(tensors[first], tensors[second]))
            total = total + up(tensors[uploaded + 1])
        return total

    agrees(lambda t: _run(t, prepare))


def test_a_record_on_the_host_that_changes_only_later(agrees, up):
    def program(t):
        highest = torch.full((4,), 1.5, dtype=HOST)

        def prepare(x):
            torch.maximum(highest, x[0], out=highest)
            return up(x)

        return _run(t, prepare), highest

    assert agrees(program).replays == 0


def test_a_batch_that_an_object_holds_and_that_changes_its_size(agrees, up):
    def program(t):
        t.model[2].p = 0

        @graphed
        def update():
            t.optimizer.zero_grad()
            t.loss(up(t.held["x"])).backward()
            eagerly(t.optimizer.step)

        for step in range(30):
            t.held = {"x": _noise(3 if step % 10 == 9 else 6, 4)}
            update()
        return t.results()

    assert agrees(program).replays >= 18


def test_one_tensor_as_two_arguments_until_later(agrees, up):
    def program(t):
        t.model[2].p = 0
        for step in range(20):
            t.optimizer.zero_grad()
            x = _noise(6, 4)
            graphed(lambda a, b: t.loss(up(a - 2 * b)).backward())(x, x if step < 8 else _noise(6, 4))
            t.optimizer.step()
        return t.results()

    assert agrees(program).replays >= 5


def test_random_indices_from_the_host(agrees, device):
    if device == "cpu":
        pytest.skip("the simulation has no integers on the host")

    def loss(t, x):
        rows = torch.randint(len(x), (5,))
        return t.loss(x[rows]) + t.loss(x[torch.randperm(len(x)).cuda()] + torch.FloatTensor(4).normal_().cuda())

    assert agrees(lambda t: t.run(loss=lambda x: loss(t, x))).replays >= 19
