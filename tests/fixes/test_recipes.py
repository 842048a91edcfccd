"""Advice is code that people paste. tests/gpu runs all of it again, behind a delayed stream."""

import re

import pytest
from examples import EXAMPLES, FOR_RANKS, RECIPES, assert_same, needs_gpu, result_of

from syncscope.fixes.user_line import UserLine
from syncscope.rules import RULES


@pytest.fixture
def torch(monkeypatch):
    torch = pytest.importorskip("torch")
    # Compiling for the CPU takes minutes, and makes no CUDA graph.
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    return torch


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "name", [name for name, example in EXAMPLES.items() if not needs_gpu(example) and name not in FOR_RANKS]
)
def test_the_fix_keeps_the_results(name, torch):
    if "transformers" in EXAMPLES[name].setup:
        pytest.importorskip("transformers")
    try:
        assert_same(RECIPES[name], *(result_of(EXAMPLES[name], is_fixed, "cpu") for is_fixed in (False, True)))
    finally:
        if torch.distributed.is_initialized():
            torch.distributed.destroy_process_group()


@pytest.mark.parametrize("name", RECIPES)
def test_the_code_in_a_sentence_is_the_code_that_is_tested(name):
    recipe = RECIPES[name]
    for code in re.findall("`([^`]+)`", recipe().sentence):
        assert code in recipe.example.fixed


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_every_rule_shows_a_tested_example(rule):
    assert rule.examples
    assert all(example in EXAMPLES.values() for example in rule.examples)


def run(code, **names):
    exec(code, names)
    return names


@pytest.mark.parametrize(
    ("values", "mask", "dtype"),
    [
        ([1, float("nan"), 3], [True, False, True], "float32"),
        ([[60_000] * 4] * 4, [[True] * 4] * 4, "float16"),
        ([[1, 2, 3], [40, 50, 60], [7, 8, 9]], [True, False, True], "float32"),
    ],
    ids=["a hidden NaN", "a sum beyond fp16", "a mask of rows"],
)
def test_the_masked_mean_is_right_where_multiplying_is_not(values, mask, dtype, torch):
    x, mask = torch.tensor(values, dtype=getattr(torch, dtype)), torch.tensor(mask)
    assert (x * mask).sum() / mask.sum() != x[mask].mean()
    assert run(EXAMPLES["KEEP_MASK"].after, torch=torch, x=x, mask=mask)["mean"] == x[mask].mean()


def test_a_running_sum_of_a_bf16_loss_does_not_stall(torch):
    line = UserLine("total += loss.item()").for_read().parameters["line"]
    names = {"total": 0.0, "loss": torch.tensor(2.297, dtype=torch.bfloat16)}
    for _ in range(1000):
        exec(line, names)
    assert float(names["total"]) == 1000 * names["loss"].item()


@pytest.mark.parametrize("threshold", [-9.0, 0.0, 9.0], ids=["all", "some", "none"])
@pytest.mark.parametrize("shape", [(12,), (3, 4)])
def test_static_indices_select_what_nonzero_does_once_the_padding_is_left_out(shape, threshold, torch):
    [code] = (each for each in re.findall("`([^`]+)`", RECIPES["STATIC_NONZERO"]().sentence) if "static" in each)
    x = torch.linspace(-1, 2, 12).reshape(shape)
    mask = x > threshold
    rows = eval(code, {"torch": torch, "mask": mask, "N": x.numel()})
    is_real, selected = rows[:, 0] >= 0, x[rows.unbind(1)]
    assert torch.equal(rows[is_real], mask.nonzero())
    torch.testing.assert_close(torch.where(is_real, selected, 0).sum(), x[mask].sum())
    torch.testing.assert_close(torch.where(mask, x, 0).sum(), x[mask].sum())
    # The sentence's warning: as an index, each -1 reads the last element.
    torch.testing.assert_close(selected.sum(), x[mask].sum() + 2 * (~mask).sum())
