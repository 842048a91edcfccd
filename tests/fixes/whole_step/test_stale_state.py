"""Each program runs eagerly and with graphs, and must give the very same results."""

import copy
import functools
import io
import itertools
import random
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from fixes.whole_step.small_training import Training, at  # noqa: E402
from torch import nn  # noqa: E402

from syncscope.fixes.whole_step import cuda_graph  # noqa: E402
from syncscope.fixes.whole_step.cuda_graph import fed, graphed  # noqa: E402

WEIGHT = 1.0


def test_the_warm_up_makes_no_extra_update_and_dropout_draws_anew_and_kept_losses_stay(agrees, device, capsys):
    step = agrees(Training.run)
    assert step.replays >= 19
    assert step.peak_bytes > (2**20 if device == "cuda" else 0)
    assert "forward_backward is captured, and its graphs hold" in capsys.readouterr().err


def test_a_scheduled_rate_and_momentum_cost_no_capture(agrees):
    def program(t):
        schedule = torch.optim.lr_scheduler.OneCycleLR(t.optimizer, 0.1, total_steps=30)
        return t.run(before=lambda step: step and schedule.step())

    assert agrees(program).replays >= 19


def _checkpoint(t):
    torch.save([t.model.state_dict(), t.optimizer.state_dict()], file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def _halved(t):
    return {name: each // 2 if each.dtype == torch.long else each / 2 for name, each in t.model.state_dict().items()}


CHANGES = {
    "eval": lambda t: t.model.eval(),
    "one layer's eval": lambda t: t.model[1].eval(),
    "dropout rate": lambda t: setattr(t.model[2], "p", 0.6),
    "batch norm momentum": lambda t: setattr(t.model[1], "momentum", 0.5),
    "frozen layer": lambda t: t.model[0].requires_grad_(False),
    "loaded weights": lambda t: t.model.load_state_dict(_halved(t)),
    "assigned weights": lambda t: t.model.load_state_dict(_halved(t), assign=True),
    "replaced data": lambda t: setattr(t.model[0].weight, "data", t.model[0].weight.data * 2),
    "replaced parameter": lambda t: setattr(t.model[0], "bias", nn.Parameter(torch.ones(8, device=t.device))),
    "replaced buffer": lambda t: setattr(t.model[1], "running_mean", torch.ones(8, device=t.device)),
    "replaced layer": lambda t: t.model.__setitem__(3, nn.ReLU()),
    "added layer": lambda t: t.model.append(nn.Sigmoid()),
    "replaced forward": lambda t: setattr(t.model[3], "forward", torch.sin),
    "replaced model": lambda t: t.use(copy.deepcopy(t.model)),
    "loaded optimizer": lambda t: t.optimizer.load_state_dict(_checkpoint(t)[1]),
    "replaced optimizer": lambda t: setattr(t, "optimizer", torch.optim.SGD(t.model[0].parameters(), 0.1)),
    "forward hook": lambda t: t.model[0].register_forward_hook(lambda _, __, output: output * 2),
    "gradient hook": lambda t: t.model[0].weight.register_hook(lambda grad: grad * 0),
    "seed": lambda t: torch.manual_seed(5),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_between_steps(agrees, change):
    step = agrees(lambda t: t.run(before=at(10, lambda: CHANGES[change](t))))
    assert step.replays >= 12


class Settings:
    shared = 1.0

    def __init__(self):
        self.weight, self.items, self.named = 1.0, [1.0], {"weight": 1.0}
        self.array, self.host = np.ones(1), torch.ones(())

    @property
    def doubled(self):
        return self.weight * 2


class Slotted:
    __slots__ = ("weight",)


def _by_name(owner, name):
    return getattr(owner, name)


def _imported(_):
    from fixes.whole_step import simulated_cuda

    return simulated_cuda.weight


VALUES = {  # How the step reads a number, and how the loop sets it
    "attribute": (lambda s: s.weight, lambda s, new: setattr(s, "weight", new)),
    "property": (lambda s: s.doubled, lambda s, new: setattr(s, "weight", new)),
    "computed name": (lambda s: _by_name(s, "wei" + str.lower("GHT")), lambda s, new: setattr(s, "weight", new)),
    "class attribute": (lambda s: s.shared, lambda s, new: setattr(Settings, "shared", new)),
    "global": (lambda s: WEIGHT, lambda s, new: globals().update(WEIGHT=new)),
    "imported in the step": (
        _imported,
        lambda s, new: setattr(sys.modules["fixes.whole_step.simulated_cuda"], "weight", new),
    ),
    "list item": (lambda s: s.items[0], lambda s, new: s.items.__setitem__(0, new)),
    "dict item": (lambda s: s.named["weight"], lambda s, new: s.named.update(weight=new)),
    "array": (lambda s: float(s.array[0]), lambda s, new: s.array.fill(new)),
    "host tensor": (lambda s: s.host, lambda s, new: s.host.fill_(new)),
    "all attributes": (lambda s: s.weight, lambda s, new: s.weight != new and setattr(s, "__dict__", {"weight": new})),
    "slot": (lambda s: s.slotted.weight, lambda s, new: setattr(s.slotted, "weight", new)),
    "branch": (lambda s: s.items[0] if s.weight > 1 else 1, lambda s, new: vars(s).update(weight=new, items=[new])),
}


@pytest.mark.parametrize("value", VALUES)
def test_a_python_value_that_the_step_reads(agrees, value):
    read, write = VALUES[value]

    def program(t):
        settings = Settings()
        settings.slotted = Slotted()
        weights = [1.0] * 10 + [3.0] * 10 + [1.0] * 3 + [0.5]
        return t.run(before=lambda step: write(settings, weights[step]), loss=lambda x: t.loss(x) * read(settings))

    assert agrees(program).replays >= 8


SETTINGS = None


@pytest.mark.parametrize("change", ["field", "object", "all fields"])
def test_of_a_global_object_only_the_field_that_is_read_counts(agrees, monkeypatch, change):
    def renew():
        if change == "object":
            monkeypatch.setitem(globals(), "SETTINGS", Settings())
        elif change == "all fields":
            SETTINGS.__dict__ = {}
        SETTINGS.weight = 3.0

    def program(t):
        monkeypatch.setitem(globals(), "SETTINGS", Settings())

        def before(step):
            SETTINGS.mean = step  # The step reads a `mean` too, but another object's.
            at(12, renew)(step)

        return t.run(before=before, loss=lambda x: t.loss(x) * SETTINGS.weight)

    assert agrees(program).replays >= 14


def test_the_step_number_makes_it_eager_and_says_so_once(agrees, capsys):
    def program(t):
        state = SimpleNamespace()
        return t.run(36, lambda step: setattr(state, "number", step), loss=lambda x: t.loss(x) * state.number)

    assert agrees(program).replays == 0
    assert capsys.readouterr().err == "cuda_graph: forward_backward runs eagerly: `number` changes\n"


def test_a_ramped_weight_is_fed_as_a_tensor(agrees):
    def program(t):
        state = SimpleNamespace()

        def ramp(step):
            state.factor = fed(step / 7)

        return t.run(before=ramp, loss=lambda x: t.loss(x) * state.factor)

    assert agrees(program).replays >= 18


BATCHES = {
    "a last small one": lambda t, step: t.batch(3 if step % 8 == 7 else 6),
    "two sizes in turn": lambda t, step: t.batch(4 + step % 2),
    "another type": lambda t, step: t.batch().double() if step > 11 else t.batch(),
    "other strides": lambda t, step: t.batch().t().contiguous().t() if step > 11 else t.batch(),
    "slices of the data": lambda t, step: t.batch(40)[step : step + 12 : 2],
}


@pytest.mark.parametrize("kind", BATCHES)
def test_batches_of_other_forms(agrees, kind):
    step = agrees(lambda t: t.run(batch=functools.partial(BATCHES[kind], t), loss=lambda x: t.loss(x.float())))
    assert step.replays >= 12


def test_the_number_of_graphs_is_bounded(agrees, monkeypatch):
    monkeypatch.setattr(cuda_graph, "MAX_GRAPHS", 2)
    step = agrees(lambda t: t.run(30, batch=lambda step: t.batch(2 + step // 6)))
    assert step.replays >= 15
    assert sum(bool(each.parts) for each in step.graphs) == 2


def _counter(log):
    log.count += 1


EFFECTS = {
    "counter": _counter,
    "meter": lambda log: log.seen.append(1),
    "python's random": lambda log: random.random(),
    "numpy's random": lambda log: np.random.rand(),
    "own generator": lambda log: log.generator.random(),
    "torch's host random": lambda log: torch.rand(()).item(),
    "iterator": lambda log: next(log.numbers),
    "print": lambda log: print("in the step", file=log.file),
    "clock": lambda log: time.time() * 0,
}


@pytest.mark.parametrize("effect", EFFECTS)
def test_pythons_effects_happen_once_a_step(agrees, effect):
    act = EFFECTS[effect]

    def program(t):
        log = SimpleNamespace(count=0, seen=[], generator=np.random.default_rng(0), numbers=itertools.count())
        log.file = io.StringIO()
        results = t.run(12, loss=lambda x: t.loss(x) * (act(log) or 1))
        return [results, log.count, log.seen, len(log.file.getvalue()), random.random(), np.random.rand()]

    assert agrees(program).replays == 0


@pytest.mark.parametrize("hook", ["forward", "backward", "global"])
def test_a_hook_that_is_added_later_runs_once_a_step(agrees, hook):
    def program(t):
        calls, handles = [], []
        register = {
            "forward": t.model[0].register_forward_hook,
            "backward": t.model[0].weight.register_hook,
            "global": nn.modules.module.register_module_forward_hook,
        }[hook]
        try:
            return t.run(14, at(10, lambda: handles.append(register(lambda *_: calls.append(1))))), calls
        finally:
            handles[0].remove()

    assert 0 < agrees(program).replays < 10


def test_tensors_that_the_step_stores_and_carries_over(agrees):
    def program(t):
        state, kept = SimpleNamespace(total=torch.zeros((), device=t.device), mean=t.batch()), []

        def loss(x):
            state.mean = state.mean * 0.9 + x
            state.latest = t.loss(state.mean)
            state.total += state.latest.detach()
            return state.latest

        def keep(step):
            kept.append([state.mean, getattr(state, "latest", 0), t.model[0].weight.grad])

        return t.run(before=keep, loss=loss), kept, state.total

    assert agrees(program).replays >= 17


def test_an_input_that_the_step_stores_and_that_changes_only_later(agrees):
    def program(t):
        state, same = SimpleNamespace(), t.batch()

        def loss(x):
            state.latest = x
            return t.loss(x)

        return t.run(14, batch=lambda step: same if step < 10 else t.batch(), loss=loss), state.latest

    assert "`latest` changes" in agrees(program).reason


def test_an_input_that_the_step_changes_in_place(agrees):
    def program(t):
        batches = [t.batch() for _ in range(24)]
        return t.run(batch=batches.__getitem__, loss=lambda x: t.loss(x.mul_(2))), batches

    assert agrees(program).replays >= 18


def test_inputs_that_come_to_share_memory(agrees):
    def program(t):
        add = graphed(lambda a, b: a.add_(1) + b)
        pairs = [(t.batch(), t.batch()) if step < 10 else (t.batch(),) * 2 for step in range(14)]
        return [add(*pair) for pair in pairs], pairs

    assert 0 < agrees(program).replays < 10


def test_a_checkpoint_is_that_of_the_eager_program(agrees):
    def program(t):
        t.run(10)
        model, optimizer = _checkpoint(t)
        t.model.load_state_dict(model)
        t.optimizer.load_state_dict(optimizer)
        return t.run(10), optimizer

    assert agrees(program).replays >= 10


_SCRIPT = """
@graphed
def forward_backward(x):
    t.optimizer.zero_grad()
    loss = t.loss(x)
    loss.backward()
    return loss

for _ in range(12):
    losses.append(forward_backward(t.batch()))
    t.optimizer.step()
"""


def test_a_script_that_runs_again_with_new_globals_trains_its_own_model(agrees):
    def program(t):
        runs = [{"graphed": graphed, "t": each, "losses": []} for each in (t, Training(t.device))]
        for names in runs:
            exec(_SCRIPT, names)
        return [names["t"].results(names["losses"]) for names in runs]

    assert agrees(program).replays >= 7


def test_functions_with_equal_code_each_read_their_own_globals(agrees):
    def program(t):
        modules = [{"WEIGHT": 1.0}, {"WEIGHT": 2.0}]
        for names in modules:
            exec("def scaled(x): return x * WEIGHT", names)
        first, second = (names["scaled"] for names in modules)
        return t.run(before=at(12, lambda: modules[1].update(WEIGHT=5.0)), loss=lambda x: second(first(t.loss(x))))

    assert agrees(program).replays >= 12


KEPT = {
    "itself": lambda gradient: gradient,
    "a view": lambda gradient: gradient[1:],
    "its data": lambda gradient: gradient.data,
    "under another parameter": lambda gradient: _with_gradient(nn.Parameter(gradient.clone()), gradient),
}


def _with_gradient(parameter, gradient):
    parameter.grad = gradient
    return parameter


@pytest.mark.parametrize("form", KEPT)
def test_a_gradient_that_the_program_keeps_now_and_then(agrees, form):
    def program(t):
        kept = []
        results = t.run(30, before=lambda step: step % 5 == 4 and kept.append(KEPT[form](t.model[0].weight.grad)))
        return results, [each.grad if isinstance(each, nn.Parameter) else each for each in kept]

    assert agrees(program).replays >= 25


def test_a_gradient_that_is_given_other_memory(agrees):
    def program(t):
        own = torch.ones(8, 4, device=t.device)
        return t.run(before=at(10, lambda: setattr(t.model[0].weight.grad, "data", own))), own

    assert agrees(program).replays >= 19


def test_gradients_that_nothing_keeps_need_no_new_tensors(device):
    t, made = Training(device), set()
    t.run(before=lambda step: step > 8 and made.add(vars(t.model[0].bias.grad).setdefault("made_in", step)))
    assert len(made) == 2
