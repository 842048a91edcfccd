"""Which steps there are, and which are the usual ones."""

import pytest
from built import AUTOGRAD, Program, item_loop, only

from syncscope.analysis.study import study_file


def kinds(report):
    return [(each.name, len(each.steps), round(each.step_ms)) for each in report.step_kinds]


def token(program, gpu_ms=3, host_ms=0.0, reads=True):
    program.kernel(0.01, op="aten::embedding")
    for _ in range(4):
        program.host(host_ms)
        program.kernel(gpu_ms)
    program.kernel(0.01, op="aten::argmax")
    if reads:
        program.item()


def stalling(slow_steps, steps):
    program = Program()
    for step in program.steps(steps):
        program.host(8)
        if step in slow_steps:
            with program.frame("train.py(30): save"):
                program.host(300)
        program.kernel(12)
        program.item()
    return program


def test_one_slow_step_is_reported_and_not_averaged_in(tmp_path):
    report = stalling({3}, 7).study(tmp_path).report
    stall = only(report.findings, rule="slow-step")
    assert (report.step_ms, report.predicted_speedup) == (pytest.approx(20, rel=0.01), pytest.approx(20 / 12, rel=0.01))
    assert (stall.number, stall.location.function, kinds(report)) == (1, "save", [("usual", 6, 20), ("slow", 1, 320)])
    assert report.verdict.summary.startswith("1 step of 7 took much longer")
    assert report.confidence == "medium"


def test_a_slow_step_that_keeps_coming_back_is_part_of_the_loop(tmp_path):
    report = stalling({4, 8}, 9).study(tmp_path).report
    assert (report.step_kinds, report.step_ms) == ([], pytest.approx(20 + 300 / 4, rel=0.01))


def test_a_prefill_is_a_kind_of_step_and_no_warm_up(tmp_path):
    program = Program()
    for turn in range(9):
        token(program, 20 if turn == 0 else 3)
        program.host(4)
    report = program.study(tmp_path).report
    assert [(name, steps) for name, steps, _ in kinds(report)] == [("decode", 8), ("prefill", 1)]
    assert [each.verdict.bound for each in report.step_kinds] == ["sync", "gpu"]
    assert [each.rule for each in report.findings] == ["scalar-read"]
    assert report.findings[0].fix_kind == "keep-tokens"


def test_training_and_evaluation_have_their_own_times_and_gains(tmp_path):
    program = Program()
    for step in program.steps(9):
        program.host(5)
        program.kernel(5)
        if step < 6:
            with program.on_thread(AUTOGRAD), program.op("autograd::engine::evaluate_function: MmBackward0"):
                program.kernel(10)
        else:
            program.item()
    report = program.study(tmp_path).report
    assert kinds(report) == [("training", 6, 15), ("evaluation", 3, 10)]
    assert [round(each.predicted_speedup, 1) for each in report.step_kinds] == [1, 2]
    assert "not in the typical step" in report.findings[0].cause


def test_a_decode_loop_with_no_sync_has_steps_and_its_reads_are_harmless(tmp_path):
    program = Program()
    program.kernel(0.01, op="aten::arange")
    for _ in range(10):
        token(program, 0.05, 1, reads=False)
    for _ in range(3):
        program.item()
    report = program.study(tmp_path).report
    assert (report.steps, report.verdict.bound) == (10, "host")
    assert only(report.findings, category="host-sync").harmless


def test_the_layers_of_one_pass_are_no_steps(tmp_path):
    program = Program()
    program.kernel(1, op="aten::embedding")
    for layer in range(12):
        with program.region(f"encoder.block.{layer}"):
            program.copy("HtoD (Pinned -> Device)", 1 << 20, 1)
            program.kernel(1)
            program.kernel(1, op="aten::gelu")
    assert program.study(tmp_path).report.step_source == "none"


def test_a_lost_label_does_not_make_one_step_of_two(tmp_path):
    program = item_loop(steps=6)
    program.events = [event for event in program.events if event["name"] != "ProfilerStep#3"]
    report = program.study(tmp_path).report
    assert (report.steps, report.step_ms) == (6, pytest.approx(20, rel=0.01))
    assert ("lost-step-label" in {each.code for each in report.warnings}, report.confidence) == (True, "medium")


@pytest.mark.parametrize(("file", "bound"), [("vllm/v1/engine/core.py", "gpu"), ("train.py", "host")])
def test_a_server_that_waits_for_requests_is_idle_by_choice(file, bound, tmp_path):
    program = Program()
    for _ in program.steps():
        with program.frame(f"{file}(9): loop"):
            with program.frame("queue.py(154): get"):
                program.host(200)
            token(program)
    report = program.study(tmp_path).report
    assert report.verdict.bound == bound
    assert (report.idle[0].cause == "requests") == (bound == "gpu")


@pytest.mark.parametrize("name", ["sglang-decode", "vllm-decode-fullgraph"])
def test_one_step_of_a_real_server_gets_a_verdict(name, shared):
    report = study_file(shared / f"public/tracelens-{name}.json.gz").report
    assert (report.verdict.bound, report.step_source, round(report.step_ms / 10)) == ("gpu", "annotations", 1)
