"""Stalls on new shapes, of which the recorded steps hold few or none."""

import itertools

import pytest
from built import only
from training import training

from syncscope.analysis import analyze_paths

pytest.importorskip("libcst")

from syncscope.fixing.proposals import propose

MS = 1_000_000
ATTENTION = "aten::_cudnn_attention_forward"
NOW_AND_THEN, EVERY_TENTH = [11, 14, 22, 23, 37, 41, 58, 60, 79, 92], list(range(9, 100, 10))


def watched(slow):
    """100 steps of 30 ms. In the slow ones, a call of the model takes 90 ms more."""
    times = [(120 if step in slow else 30) * MS for step in range(100)]
    frames = [
        {"file": "train.py", "line": 2, "function": "<module>", "text": "model(x)"},
        {"file": "site-packages/torch/nn/modules/module.py", "line": 1, "function": "_call_impl"},
    ]
    total_ns, seen = len(slow) * 120 * MS, {"slow_samples": 50, "slow_steps": len(slow), "latest": slow}
    return {
        "stretches": [[step, 1, time, time, time] for step, time in enumerate(times)],
        "median_ns": 30 * MS,
        "end_step": 100,
        "frames": frames,
        "places": [{"stack": [0, 1], "usual_ns": sum(times) - total_ns, "slow_ns": total_ns, **seen}],
        "slow": {
            "count": len(slow),
            "total_ns": total_ns,
            "excess_ns": len(slow) * 90 * MS,
            "latest": [[step, 90 * MS] for step in slow],
        },
    }


def analyzed(folder, stalled_step, slow, op=ATTENTION):
    steps = itertools.count()

    def step(program):
        with program.op(op):
            program.host(90 * (next(steps) == stalled_step))
            program.kernel(30, op=None)
        program.item()

    program = training(step, steps=6, syncscope={"version": 1, "run": watched(slow)})
    return analyze_paths([program.write(folder / "trace.json")])


def attention_edits(analysis, folder):
    (script := folder / "train.py").write_text("import torch\nmodel(x)\n")
    edits = propose(analysis, folder, unsafe=True, script=script).edits
    return [edit for edit in edits if edit.title == "Turn cuDNN's attention off"]


def test_one_recorded_stall_explains_the_slow_calls_of_the_run(tmp_path):
    analysis = analyzed(tmp_path, 3, NOW_AND_THEN)
    stall = only(analysis.findings, rule="shape-stall")
    assert (stall.fix_kind, stall.harmless) == ("cudnn-attention-off", False)
    # It is 90 of the 270 ms recorded, and such stalls are 900 of the run's 3,900.
    assert 1.25 < stall.predicted_speedup < 1.6
    assert {each.rule for each in analysis.findings}.isdisjoint({"periodic-stall", "slow-step"})
    assert "which stalls some steps: switch cuDNN attention off" in analysis.report.traces[0].verdict.summary
    assert [edit.is_guess for edit in attention_edits(analysis, tmp_path)] == [False]


def test_it_does_not_explain_model_work_that_keeps_a_period(tmp_path):
    analysis = analyzed(tmp_path, 3, EVERY_TENTH)
    assert {each.rule for each in analysis.findings} & {"shape-stall", "slow-step"} == {"slow-step"}
    assert not attention_edits(analysis, tmp_path)


@pytest.mark.parametrize(("op", "guesses"), [(ATTENTION, [True]), ("aten::_flash_attention_forward", [])])
def test_with_none_recorded_the_edit_is_only_tried(op, guesses, tmp_path):
    analysis = analyzed(tmp_path, None, NOW_AND_THEN, op)
    assert "cannot tell why" in only(analysis.findings, rule="periodic-stall").fix
    assert [edit.is_guess for edit in attention_edits(analysis, tmp_path)] == guesses
