"""The writer on the facts of a real run, whose stacks go through several functions."""

import msgspec
import pytest
from observing import facts_of

from syncscope.fixes.whole_step import writer
from syncscope.fixes.writing import Request
from syncscope.source.project import Project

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


def test_a_step_in_a_function_that_the_graph_calls_is_made_eagerly(tmp_path):
    pytest.importorskip("torch")
    (script := tmp_path / "train.py").write_text(PROGRAM)
    facts = facts_of(script)
    facts = msgspec.structs.replace(facts, environment=msgspec.structs.replace(facts.environment, device="cuda"))
    request = Request(project=Project(tmp_path), files={str(script): script}, report=None, facts=facts, script=script)
    text = request.project.edited(writer.write(request).edits)[script]
    assert "    loss.backward()\n    eagerly(solver.step)\n" in text
    assert "    def forward_backward(x):\n        fake = maker(x)\n" in text
    assert "        update(loss, second)\n\n    forward_backward(x)\n    with torch.no_grad():\n" in text
