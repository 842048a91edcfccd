"""Small programs, and the facts that they must give."""

import gc
import json
import textwrap
import weakref

import msgspec
import pytest
from observing import facts_of, observing

torch = pytest.importorskip("torch")

_OPENING = """\
import copy, random, torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(0.5))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
def train(x):
    loss = model(x).sum()
    loss.backward()
    optimizer.step()
    return loss
"""


@pytest.fixture
def observe(tmp_path):
    def observe(source, opening=_OPENING, **options):
        script = tmp_path / "train.py"
        script.write_text(opening + textwrap.dedent(source))
        return facts_of(script, **options)

    return observe


def text_at(stack):
    place = stack[-1]
    with open(place.file) as file:
        return file.read().splitlines()[place.line - 1][place.column : place.end_column]


def test_objects_from_registries_are_found_with_the_arguments_that_they_really_got(observe):
    facts = observe(
        """
        import copy, torch
        class Net(torch.nn.Module):
            def __init__(self, width, depth=1):
                super().__init__()
                self.body = torch.nn.Linear(width, 1)
            def forward(self, x):
                return self.body(x)
        class Runner:
            def __init__(self, cfg):
                self.net = {"net": Net}[cfg["model"]](4).to("cpu")
                self.opt = getattr(torch.optim, cfg["optimizer"])(self.net.parameters(), 0.5, **cfg["options"])
                self.schedule = torch.optim.lr_scheduler.StepLR(self.opt, 1)
                self.data = torch.utils.data.DataLoader(torch.ones(40, 4), **cfg["loader"])
                self.average = copy.deepcopy(self.net)
                self.opt.load_state_dict(self.opt.state_dict())
            def run(self):
                for x in self.data:
                    self.opt.zero_grad()
                    self.net(x).sum().backward()
                    torch.nn.utils.clip_grad_norm_(self.net.parameters(), 1)
                    self.opt.step()
                    self.schedule.step()
        Runner({"model": "net", "optimizer": "AdamW", "options": {"fused": None}, "loader": {"num_workers": 0}}).run()
        """,
        opening="",
    )
    (net, average), (optimizer,), (loader,) = facts.models, facts.optimizers, facts.loaders
    assert text_at(net.origin.stack) == '{"net": Net}[cfg["model"]](4)'
    assert (net.origin.arguments, net.parameters, net.optimizers, net.is_random) == ({"width": 4}, 5, (0,), False)
    assert [(call.holder, call.per_step, call.output_kept) for call in net.calls] == [("self.net", 1, False)]
    assert text_at(net.origin.copies[0]) == text_at(average.origin.stack) == "copy.deepcopy(self.net)"
    assert (average.is_copy, average.optimizers, len(net.moved)) == (True, (), 1)
    assert optimizer.origin.arguments == {"params": "<generator>", "lr": 0.5, "fused": None}
    assert (optimizer.changing, len(optimizer.origin.resumed), facts.schedulers[0].optimizer) == (("lr",), 1, 0)
    assert loader.origin.arguments == {"dataset": "<torch.Tensor>", "num_workers": 0}
    assert (loader.in_memory, loader.length, loader.batches_kept, loader.batch.shape) == (True, 40, False, (1, 4))
    assert [(event.kind, event.holder) for event in facts.steps[-1]] == [
        ("scheduler", "self.schedule"),
        ("fetch", "self.data"),
        ("zero_grad", "self.opt"),
        ("call", "self.net"),
        ("backward", None),
        ("clip", None),
        ("optimizer", "self.opt"),
    ]


def test_a_part_that_a_method_calls_has_its_owner_and_a_rollout_is_folded(observe):
    facts = observe(
        """
        owner = nn.ModuleDict({"actor": model})
        for _ in range(300):
            with torch.no_grad():
                owner["actor"](torch.ones(4)).sum().item()
        for _ in range(8):
            train(torch.ones(4))
        """
    )
    actor = facts.models[0]
    assert (actor.name, facts.models[actor.owner].origin.type) == ("actor", "torch.nn.modules.container.ModuleDict")
    assert [(call.per_step, call.grad_enabled) for call in actor.calls] == [(0, (False,)), (1, (True,))]
    assert [(each.kind, each.repeats) for each in facts.steps[0][:3]] == [("call", 300), ("transfer", 300), ("call", 1)]
    assert actor.is_random


@pytest.mark.parametrize("steps", [2, 6])
@pytest.mark.parametrize(("kept", "is_kept"), [("x[0]", (True, False)), ("out.detach()", (False, True))])
def test_kept_batches_and_outputs_are_seen_through_their_views(observe, kept, is_kept, steps):
    facts = observe(
        f"""
        kept = []
        for (x,) in DataLoader(TensorDataset(torch.ones(12, 4))):
            out = model(x)
            out.sum().backward()
            optimizer.step()
            kept.append({kept})
        """,
        steps=steps,
    )
    assert (facts.loaders[0].batches_kept, facts.models[0].calls[0].output_kept) == is_kept


def test_a_read_has_its_value_its_variables_and_where_it_goes(observe):
    facts = observe(
        """
        class Meter:
            def update(self, value, n=1): ...
        meters, tokens = {"loss": Meter()}, 0
        for x in DataLoader(torch.ones(8, 4)):
            loss = train(x.to("cpu", non_blocking=True))
            meters["loss"].update(2 * loss.item(), 4)
            tokens += int(x.ne(0).sum())
        """
    )
    upload, read, count = facts.transfers
    assert (upload.operation, upload.target, upload.non_blocking, upload.loader) == ("to", "cpu", True, 0)
    assert (text_at(read.stack), read.values[0].dtype, read.values[0].requires_grad) == ("loss.item()", "float32", True)
    assert (read.goes_to.name, read.goes_to.parameter) == ("__main__.Meter.update", "value")
    assert (count.operation, count.values[0].dtype, count.names["tokens"].type) == ("int", "int64", "int")


_ROWS = """
cfg = {"length": 4}
class Rows(Dataset):
    served = 0
    def __len__(self):
        return 12
    def __getitem__(self, i):
        %s
        return torch.ones(4)
loader = DataLoader(Rows(), num_workers=%d)
for step, x in enumerate(loader):
    train(x)
    %s
"""


@pytest.mark.parametrize(
    ("in_item", "workers", "in_loop", "expected"),
    [
        ("pass", 0, "pass", {"changes": False, "changes_when_read": False, "draws_random": (), "reads": ()}),
        ('cfg["length"]', 0, 'cfg["length"] = 4 + (step > 9)', {"changes": True, "reads": ("cfg",)}),
        ("i < 0 and self.cfg", 0, "pass", {"reads": ()}),
        ("self.served += 1", 0, "pass", {"changes_when_read": True}),
        ("random.random()", 1, "pass", {"draws_random": ("random",), "changes": False}),
        ("pass", 0, "next(iter(loader))", {"overlapping": True}),
    ],
)
def test_what_workers_would_change(observe, in_item, workers, in_loop, expected):
    (loader,) = observe(_ROWS % (in_item, workers, in_loop)).loaders
    assert {name: getattr(loader, name) for name in expected} == expected
    assert loader.batch_s > 0


def test_training_is_watched_after_a_pass_over_the_data_that_came_first(observe):
    opening = "import torch\nfor _ in torch.utils.data.DataLoader(range(20)): pass\n" + _OPENING
    facts = observe("for _ in range(8): train(torch.ones(4))", opening)
    assert [event.kind for event in facts.steps[-1]] == ["call", "backward", "optimizer"]


def test_no_secret_and_no_data_is_stored(observe):
    facts = observe(
        """
        class Remote(nn.Linear):
            def __init__(self, password, pin, url, note, mode):
                super().__init__(1, 1)
        remote = Remote("swordfish", "hf_AbCdEf0123456789", "https://me:pw@host", "patient 7 is ill", "mean")
        for _ in range(8): train(torch.ones(4))
        """
    )
    stored = next(each.origin.arguments for each in facts.models if each.origin.type.endswith("Remote"))
    assert stored == {"password": "<str>", "pin": "<str>", "url": "<str>", "note": "<str>", "mode": "mean"}
    assert "swordfish" not in json.dumps(msgspec.to_builtins(facts))


def test_looking_runs_no_property_keeps_no_tensor_and_leaves_no_hook():
    class Holder:
        reads = 0

        @property
        def loss(self):
            self.reads += 1
            return torch.ones(())

    owners = (torch.Tensor, torch.nn.Module, torch.optim.Adam, torch.utils.data.DataLoader, torch.autograd)
    before, holder = [dict(vars(each)) for each in owners], Holder()
    with observing() as facts:
        tensor = torch.ones(())
        assert holder.loss.item() + tensor.item() == 2
        reference = weakref.ref(tensor)
        del tensor
        gc.collect(0)
        assert (reference(), holder.reads, len(facts().transfers)) == (None, 1, 2)
    assert [dict(vars(each)) for each in owners] == before


def test_a_scripted_and_a_compiled_model_give_what_they_give_unwatched(observe):
    facts = observe(
        """
        graphs = []
        inner = nn.Linear(4, 4)
        compiled = torch.compile(inner, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True)
        scripted = torch.jit.trace(inner, torch.ones(4))
        for _ in range(10):
            assert compiled(torch.ones(4)).tolist() == scripted(torch.ones(4)).tolist()
            train(torch.ones(4))
        assert len(graphs) == 1
        """
    )
    assert any(each.wrappers == ("compile",) and each.name == "_orig_mod" for each in facts.models)
