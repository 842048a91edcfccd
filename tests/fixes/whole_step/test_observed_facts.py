"""The writer on the facts of a real run, whose stacks go through several functions."""

import runpy
import sys
from types import SimpleNamespace

import pytest
from fixes.written import H100
from msgspec.structs import replace
from observing import facts_of

from syncscope.fixes.whole_step import writer
from syncscope.fixes.writing import Request
from syncscope.source.edits import DeclinedError
from syncscope.source.project import Project

REPORT = SimpleNamespace(gpu_busy_ms=10, steps=1)
PROGRAM = """\
import torch

model, maker = torch.nn.Linear(4, 1), torch.nn.Linear(4, 4)
first, second = torch.optim.Adam(model.parameters()), torch.optim.Adam(maker.parameters())


def update(loss, solver):
    solver.zero_grad()
    loss.backward()
    solver.step()


def score(x):
    return model(x).mean()


for x in torch.randn(6, 2, 4):
    fake = maker(x)
    loss = score(fake.detach()) - score(x)
    update(loss, first)
    loss = -score(fake)
    update(loss, second)
    with torch.no_grad():
        score(x)
"""


def patched(folder, files, write=writer.write):
    """The files' new texts. Each call of to() is said to be an upload."""
    pytest.importorskip("torch")
    for name, text in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text)
    facts = facts_of(script := folder / "train.py")
    uploads = tuple(replace(each, target="cuda") if each.operation == "to" else each for each in facts.transfers)
    facts = replace(facts, environment=replace(facts.environment, **H100), transfers=uploads)
    paths = {str(folder / name): folder / name for name in files}
    request = Request(project=Project(folder), files=paths, report=REPORT, facts=facts, script=script)
    edited = request.project.edited(write(request).edits)
    return {path.relative_to(folder).as_posix(): text for path, text in edited.items()}


def test_a_step_in_a_function_that_the_graph_calls_is_made_eagerly(tmp_path):
    text = patched(tmp_path, {"train.py": PROGRAM})["train.py"]
    assert "    loss.backward()\n    eagerly(solver.step)\n" in text
    assert "    def forward_backward(x):\n        fake = maker(x)\n" in text
    assert "        update(loss, second)\n\n    forward_backward(x)\n    with torch.no_grad():\n" in text


NOISY = """\
import torch


class Noisy(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x + torch.randn(x.shape).to(x.device))
"""
LOOP = """\
import torch
from noisy_layers.noisy import Noisy

model = Noisy(4, 1)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in torch.randn(6, 2, 4):
    model(x).mean().backward()
    optimizer.step()
"""


def test_a_draw_in_a_packages_model_shares_one_helper_with_the_script(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    texts = patched(tmp_path, {"train.py": LOOP, "noisy_layers/__init__.py": "", "noisy_layers/noisy.py": NOISY})
    assert {*texts} == {"train.py", "noisy_layers/noisy.py", "noisy_layers/cuda_graph.py"}
    assert "from noisy_layers.cuda_graph import graphed\n" in texts["train.py"]
    assert "from .cuda_graph import drawn\n" in texts["noisy_layers/noisy.py"]
    assert "(x + drawn(lambda: torch.randn(x.shape).to(x.device)))" in texts["noisy_layers/noisy.py"]


PREDICTS = """\
import torch

model = torch.nn.Sequential(*[torch.nn.Linear(4, 4) for _ in range(5)])
with torch.no_grad():
    for step, x in enumerate(torch.randn(8, 9, 4)):
        scores = model({})
        best = scores.argmax(1)
        print(best.tolist())
"""


def test_a_program_that_only_predicts_gets_a_graph_unless_its_inputs_grow(tmp_path):
    text = patched(tmp_path, {"train.py": PREDICTS.format("x")})["train.py"]
    assert "def infer(x):\n            scores = model(x)\n            best = scores.argmax(1)\n" in text
    with pytest.raises(DeclinedError):
        patched(tmp_path, {"train.py": PREDICTS.format("x[: step + 1]")})


SCORED = """\
import torch
import torchmetrics

model, accuracy = torch.nn.Linear(4, 2), torchmetrics.Accuracy("multiclass", num_classes=2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in torch.randn(6, 2, 4):
    scores = model(x)
    share = accuracy(scores, torch.arange(2))
    scores.mean().backward()
    optimizer.step()
"""


def test_a_metric_moves_after_the_graph(tmp_path):
    pytest.importorskip("torchmetrics")
    text = patched(tmp_path, {"train.py": SCORED})["train.py"]
    assert text.endswith("    optimizer.step()\n    share = accuracy(scores, torch.arange(2))\n")


DEEP = """\
import torch

torch.manual_seed(0)
device = globals().get("device", "cpu")
model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1)).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for x in torch.randn(16, 2, 4).to(device):
    optimizer.zero_grad()
    loss = model(x).square().mean()
    loss.backward()
    optimizer.step()
"""


def test_the_model_can_be_compiled_inside_the_graph(tmp_path, device, monkeypatch):
    import torch

    from syncscope.fixes.whole_step import cuda_graph

    text = patched(tmp_path, {"train.py": DEEP}, writer.write_compiled)["train.py"]
    assert "def forward_backward(x):\n        optimizer.zero_grad()\n        loss = compiled(model, x)." in text
    monkeypatch.setitem(sys.modules, "cuda_graph", cuda_graph)
    weights = []
    for each in (DEEP, text):
        (tmp_path / "train.py").write_text(each)
        weights.append(runpy.run_path(str(tmp_path / "train.py"), {"device": device})["model"].state_dict())
    torch.testing.assert_close(weights[1], weights[0])
    assert [step.replays >= 8 for step in cuda_graph.STEPS.values()] == [True]
