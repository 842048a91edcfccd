"""Whatever a loop mixes, its patch gives the original's results, also after a switch flips in mid-run."""

import random
import runpy
import sys
import textwrap

import pytest
from fixes.whole_step.written import patched

from syncscope.source.edits import DeclinedError

PROGRAM = """\
import numpy as np
import torch

torch.manual_seed(0), np.random.seed(0)
model = torch.nn.Linear(4, 1).to(device)
optimizer = torch.optim.SGD(model.parameters(), 0.01)
batches, log, meter = torch.randn(24, 3, 4), [], dict(sum=0)


def train():
    total, count, size, extra = 0.0, 0, 1.0, torch.zeros((), device=device)
    for step, batch in enumerate(batches):
        is_late = len(batches[:step]) > 11
        x = batch.to(device)
        optimizer.zero_grad()
        loss = model(x).square().mean()
{}
        loss.backward()
        optimizer.step()
{}
    log.append([total, count, size, extra.item(), x.sum().item()])


train()
"""
BEFORE_BACKWARD = (
    "loss = loss + model(-x).mean()",
    "loss = loss + min(step / 32, 0.5) * model(x).mean()",
    "loss /= 2",
    "loss = loss / max(size, 1.0)",
    "extra = model(2 * x).mean().detach()",
    "extra = extra + 1",
    "loss = loss + extra * model(x).mean()",
    "x = x + torch.from_numpy(np.random.normal(size=4)).float().to(device)",
    "x = -x",
    "is_late = not is_late",
)
ANYWHERE = (
    "total += loss.item()",
    "total += extra.item() * count",
    "count += 1",
    "size = loss.item()",
    "size = size / 2",
    "log.append(loss.item())",
    "log.append([total, size])",
    "log.append((x > 0).sum().item())",
    "log.append(model.weight.sum().item())",
    "log.append(step)",
    "log.append(len(log))",
    "print(step, total, size)",
    "print(f'{loss:.4f}', len(log))",
    "meter['sum'] += float(loss)",
    "total += meter['sum']",
)
TESTS = ("is_late", "not is_late", "step % 2", "step > 7 and is_late", "count > 3", "size < 1")


def statements(rng, pool, depth=0):
    def block():
        return textwrap.indent(statements(rng, pool, depth + 1), "    ")

    forms = (
        lambda: rng.choice(pool),
        lambda: f"if {rng.choice(TESTS)}:\n{block()}",
        lambda: f"if {rng.choice(TESTS)}:\n{block()}\nelse:\n{block()}",
        lambda: f"if {rng.choice(TESTS)}:\n{block()}\nelif {rng.choice(TESTS)}:\n{block()}",
        lambda: f"with torch.enable_grad():\n{block()}",
        lambda: f"for _ in range(2):\n{block()}",
    )
    weights = (6 + 14 * depth**2, 2, 2, 0.5, 1, 0.5)
    return "\n".join(form() for form in rng.choices(forms, weights, k=rng.randint(1, 3)))


def patch_of(seed, script):
    """The original and its patch. Loops that get none are passed over."""
    rng = random.Random(seed)
    while True:
        parts = statements(rng, BEFORE_BACKWARD + ANYWHERE), statements(rng, ANYWHERE)
        script.write_text(original := PROGRAM.format(*(textwrap.indent(each, " " * 8) for each in parts)))
        try:
            return original, patched(script.parent)[script]
        except DeclinedError:
            continue


@pytest.mark.parametrize("seed", range(25))
def test_a_random_loop_keeps_its_results(tmp_path, device, monkeypatch, capsys, seed):
    from syncscope.fixes.whole_step import cuda_graph

    monkeypatch.setitem(sys.modules, "cuda_graph", cuda_graph)
    script, results = tmp_path / "train.py", []
    for text in (texts := patch_of(seed, script)):
        script.write_text(text)
        left = runpy.run_path(str(script), {"device": device})
        printed = sorted(capsys.readouterr().out.splitlines())  # A line may move behind the graph.
        results.append(repr([left["log"], left["model"].weight.tolist(), printed]))
    print(*texts)
    assert results[1] == results[0]
