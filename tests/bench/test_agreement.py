import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import pytest

from syncscope.timing.agreement import judge


@pytest.fixture(scope="module")
def seen():
    if not importlib.util.find_spec("torch") or sys.platform != "linux":
        pytest.skip("needs torch and fork")
    return json.loads(subprocess.check_output([sys.executable, Path(__file__).with_name("variants.py")]))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *(("train", edit) for edit in ("fused", "accumulated", "channels last", "bfloat16")),
        ("decode", "decode in bfloat16"),
        ("decode", "tipped token"),
        ("load in float32", "load"),
        *(("rows in float32", f"rows in {edit}") for edit in ("parts", "a compiled model", "a compiled loss")),
    ],
)
def test_an_edit_that_changes_only_rounding_agrees(seen, before, after):
    assert judge([seen[before]] * 2, [seen[after]]).status in ("identical", "rounding")


@pytest.mark.parametrize("after", ["train", "compiled", "scaled"])
def test_the_same_arithmetic_is_identical(seen, after):
    found = judge([seen["train"]], [seen[after]])
    assert (found.status, found.message) == ("identical", "The losses and parameters are identical, up to step 30.")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        *(("train", edit) for edit in ("learning rate", "learning rate in bfloat16", "late change", "not finite")),
        *(("decode", edit) for edit in ("other bias", "other sampling", "other batch")),
    ],
)
def test_a_planted_change_is_caught(seen, before, after):
    assert judge([seen[before]] * 2, [seen[after]]).status == "different"


def test_other_random_samples_are_not_put_down_to_rounding(seen):
    found = judge([seen["load"]] * 2, [seen["more workers"]])
    assert found.message.startswith("The first batches differ by")
    assert [each.name for each in found.compared if each.status == "different"] == ["first batches", "first outputs"]


@pytest.mark.parametrize(
    ("after", "shown_by"), [("half the rows", "batch sizes"), ("rows with dropout", "first outputs")]
)
def test_the_first_pass_shows_what_16_bits_would_hide(seen, after, shown_by):
    found = judge([seen["rows"]] * 2, [seen[after]])
    assert [each.name for each in found.compared if each.status == "different"] == [shown_by]


def test_last_bits_that_differ_in_some_runs_only_are_variation(seen):
    assert judge([seen["train"]] * 3, [seen["accumulated"]] * 3).status == "rounding"
    assert judge([seen["train"]] * 3, [seen["accumulated"], seen["train"]]).status == "within-variation"


def test_a_change_in_one_run_of_several_is_caught(seen):
    assert judge([seen["train"]] * 2, [seen["train"], seen["late change"]]).status == "different"


@pytest.mark.parametrize(
    ("before", "after", "status"),
    [
        (["noise 0.001", "noise 0.002"], "noise 0.003", "within-variation"),
        (["noise 0.001", "noise 0.002"], "noise 1", "different"),
        (["noise 1", "noise 2"], "noise 3", "unknown"),
        (["train"], "noise 1", "unknown"),
        (["train", "train"], "decode", "unknown"),
    ],
)
def test_the_first_versions_own_variation_is_the_measure(seen, before, after, status):
    assert judge([seen[name] for name in before], [seen[after]]).status == status
