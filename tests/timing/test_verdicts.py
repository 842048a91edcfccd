"""Edits of a real training loop, from the first step to the verdict."""

import importlib.util
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

HERE = Path(__file__).parent


@pytest.fixture
def verdict(monkeypatch):
    monkeypatch.syspath_prepend(HERE)  # A forked process finds its function by name.
    forked = importlib.import_module("forked")

    def verdict(before, after, goes_on=False, script=HERE / "loop.py", **variables):
        def is_known(so_far):
            return so_far.results.status == "different" or (not goes_on and so_far.results.status != "unknown")

        versions = ({"CHANGE": each, "EPOCHS": "5", **variables} for each in (before, after))
        return forked.bench(script, *versions, give_up=is_known, precision=9).results

    return verdict


@pytest.mark.parametrize(
    ("before", "after", "status", "envelope"),
    [
        ("", "regrouped+scaled+logs_less+under_a_mode", "identical", "reruns"),
        ("", "fused", "rounding", "rounding"),
        ("deep", "deep+bf16", "rounding", "rounding"),
        ("augmented", "augmented+workers", "within-variation", "seeds"),
        ("augmented+workers", "augmented+more_workers", "within-variation", "seeds"),
        ("two_models+workers", "two_models+more_workers+fused", "rounding", "rounding"),
        ("", "other_start", "within-variation", "seeds"),
    ],
)
def test_a_harmless_edit_agrees(verdict, before, after, status, envelope):
    results = verdict(before, after)
    assert (results.status, results.envelope) == (status, envelope), results.message


@pytest.mark.parametrize(
    ("before", "after", "what", "step"),
    [
        ("", "rate", "the optimizer's lr", 1),
        ("", "fused+mode_lost", "the mode of model", 11),
        ("", "forgets_a_bias", "the updates of model.3.bias", 1),
        ("", "sorted", "the order of the samples", 1),
        ("", "drops_last", "a pass over a loader", 1),
        ("augmented", "", "the loader's batch[0]", 1),
        ("", "bf16+late_loss", "the loss", 41),
        ("bf16", "bf16+short_batch", "the loss", 10),
        ("", "bf16+frozen_average", "the parameters of average", 2),
        ("", "bf16+wrong_metric", "a printed line", 11),
        ("", "bf16+saves_live", "model.0.weight in last.pt", 50),
    ],
)
def test_a_mistake_is_named_with_its_step(verdict, before, after, what, step):
    results = verdict(before, after)
    assert results.status == "different", results.message
    assert (results.first_difference.what, results.first_difference.step) == (what, step)


@pytest.mark.parametrize(
    ("after", "what"), [("short_batch", "the loss"), ("late_schedule", "the rate that the scheduler")]
)
def test_faults_beyond_the_steps_that_fit_are_reached(verdict, monkeypatch, after, what):
    from syncscope.timing import waves

    monkeypatch.setattr(waves, "_TIMED_SECONDS", 0.01)
    monkeypatch.setattr(waves, "_MOST_TIMED_SECONDS", 0.01)
    monkeypatch.setattr(waves, "_TURN_SECONDS", 0.01)
    monkeypatch.setattr(waves.Budget, "rare_seconds", lambda *_: 1)
    results = verdict("", after, goes_on=True, ROWS="320010", EPOCHS="1000")
    assert results.first_difference.what.startswith(what)
    assert "the end of an epoch (of a shortened loader)" in results.covered


def test_a_pass_over_the_data_before_the_training_is_not_what_is_compared(verdict, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import os, torch\n"
        "loader = torch.utils.data.DataLoader(torch.ones(1500, 2))\n"
        "mean = sum(x for x in loader) / len(loader)\n"
        "model = torch.nn.Linear(2, 1)\n"
        "optimizer = torch.optim.SGD(model.parameters(), float(os.environ['CHANGE']))\n"
        "for x in loader:\n"
        "    model(x - mean).sum().backward()\n"
        "    optimizer.step()\n"
    )
    first = verdict("0.1", "0.2", script=script).first_difference
    assert (first.what, first.step) == ("the optimizer's lr", 1)


def test_two_passes_at_once_over_a_stream_with_no_length(verdict, tmp_path):
    (script := tmp_path / "train.py").write_text(
        "import torch\n"
        "class Stream(torch.utils.data.IterableDataset):\n"
        "    def __iter__(self):\n"
        "        yield from torch.ones(40, 2)\n"
        "loader, model = torch.utils.data.DataLoader(Stream()), torch.nn.Linear(2, 1)\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        "for x, y in zip(loader, loader):\n"
        "    model(x + y).sum().backward()\n"
        "    optimizer.step()\n"
    )
    assert verdict("", "", script=script).status == "identical"


@pytest.mark.parametrize(("change", "status"), [("acts without gradients", "identical"), ("acts twice", "different")])
def test_a_call_may_move_under_no_grad(verdict, tmp_path, change, status):
    (script := tmp_path / "train.py").write_text(
        "import os, torch\n"
        "model, change = torch.nn.Linear(2, 1), os.environ['CHANGE']\n"
        "optimizer = torch.optim.SGD(model.parameters(), 0.1)\n"
        "for x in torch.ones(40, 4, 2):\n"
        "    with torch.set_grad_enabled(not change):\n"
        "        model(x[: 2 if 'twice' in change else 1])\n"
        "    with torch.no_grad():\n"
        "        target = model(x) / 2\n"
        "    (model(x) - target).square().mean().backward()\n"
        "    optimizer.step()\n"
        "    optimizer.zero_grad()\n"
    )
    results = verdict("", change, script=script)
    assert results.status == status, results.message


def test_a_program_that_does_not_repeat_itself_gets_no_verdict(verdict, tmp_path):
    (tmp_path / "loop.py").write_text((HERE / "loop.py").read_text().replace("torch.manual_seed(0)", "torch.seed()"))
    results = verdict("", "fused", script=tmp_path / "loop.py")
    assert results.status == "unknown"
