"""Tiny programs whose step times can be worked out by hand."""

import json

import pytest
from built import AUTOGRAD, Program, item_loop, only

import syncscope
from syncscope.analysis.study import study_file


def about(value):
    return pytest.approx(value, rel=0.015)


def test_a_sync_adds_host_time_to_gpu_time(tmp_path):
    report = item_loop(host_ms=8, gpu_ms=12).study(tmp_path).report
    assert (report.step_ms, report.fixed_step_ms, report.predicted_speedup) == (about(20), about(12), about(20 / 12))
    assert report.speedup_range[0] < 20 / 12 < report.speedup_range[1]
    assert (report.verdict.bound, report.confidence) == ("sync", "high")
    assert report.replay_error < 0.001


def test_a_long_wait_with_no_host_work_is_harmless(tmp_path):
    report = item_loop(host_ms=0.1, gpu_ms=20).study(tmp_path).report
    assert report.findings[0].blocked_ms == about(100)
    assert report.findings[0].harmless
    assert (report.verdict.bound, report.plan) == ("gpu", [])


def test_two_syncs_that_pay_only_together_are_one_stage(tmp_path):
    program = Program()
    for _ in program.steps():
        program.host(7)
        program.kernel(8)
        program.item("aten::is_nonzero")
        program.item()
    report = program.study(tmp_path).report
    assert [each.predicted_speedup for each in report.findings] == [about(1), about(1)]
    assert not any(each.harmless for each in report.findings)
    [stage] = report.plan
    assert (len(stage.findings), stage.best_alone_speedup, stage.cumulative_speedup) == (2, about(1), about(15 / 8))


def test_the_plan_takes_the_larger_gain_first(traces):
    report = study_file(traces / "two_sites/before.pt.trace.json.gz").report
    ops = {each.id: each.op for each in report.findings}
    assert [[ops[each] for each in stage.findings] for stage in report.plan[:2]] == [["aten::nonzero"], ["aten::item"]]


def test_hundreds_of_sites_all_get_a_figure_and_a_short_plan(tmp_path):
    program = Program()
    for _ in program.steps(3):
        for site in range(400):
            with program.region(f"site {site}"):
                program.host(1)
                program.kernel(1)
                program.item()
    report = program.study(tmp_path).report
    gains = [each.predicted_speedup for each in report.findings if each.category == "host-sync"]
    assert len(gains) == 400
    assert all(1 <= gain < 1.003 for gain in gains)
    assert len(report.plan) <= 6
    assert report.plan[-1].cumulative_speedup == about(2)


def test_the_main_thread_waits_for_a_sync_on_the_autograd_thread(tmp_path):
    program = Program()
    for step in program.steps():
        program.host(6)
        with program.frame("model.py(10): forward"), program.op("aten::index", **{"Sequence number": step}):
            program.kernel(4, op=None)
        with (
            program.on_thread(AUTOGRAD),
            program.op("autograd::engine::evaluate_function: IndexBackward0", **{"Sequence number": step}),
        ):
            program.kernel(6)
            program.item("aten::nonzero")
    finding = only(program.study(tmp_path).report.findings, category="host-sync")
    assert finding.predicted_speedup == about(16 / 10)
    assert (finding.in_backward, finding.location.function) == (True, "forward")
    assert "backward pass of aten::index" in finding.cause


def test_fixing_a_wait_on_another_stream_keeps_the_dependency(tmp_path):
    program = Program()
    for _ in program.steps():
        program.wait_event(program.record_event(), stream=9)
        program.copy("HtoD (Pinned -> Device)", 1 << 27, 3, stream=9)
        program.event_sync(program.record_event(9))
        program.host(4)
        program.kernel(8)
    report = program.study(tmp_path).report
    assert (report.step_ms, report.fixed_step_ms) == (about(15), about(11))


def test_a_device_sync_waits_for_every_stream(tmp_path):
    program = Program()
    for _ in program.steps():
        program.kernel(10, "long", stream=9)
        program.kernel(6, "short")
        program.device_sync()
        program.host(1)
    report = syncscope.analyze(program.write(tmp_path / "built.json"))
    assert report.what_if(kernels={"long": 0.1}).predicted_step_ms == about(7)


def test_a_pinned_copy_moves_faster(tmp_path):
    program = Program(deviceProperties=[{"id": 0, "name": "NVIDIA H100 80GB HBM3"}])
    for _ in program.steps():
        program.upload(100_000_000, ms=10)
        program.kernel(8)
    report = program.study(tmp_path).report
    assert (report.step_ms, report.fixed_step_ms) == (about(18), about(8 + 2))


def overlap(kernel_ms, folder):
    program = Program(queue_depth=256)
    for _ in program.steps(4):
        for _ in range(round(100 / kernel_ms)):
            program.kernel(kernel_ms)
        program.host(80)
    return syncscope.analyze(program.write(folder / "built.json"))


def test_a_full_queue_costs_what_the_host_is_away_beyond_it(tmp_path):
    report = overlap(0.125, tmp_path)
    trace = report.traces[0]
    finding = only(trace.findings, category="launch-queue")
    assert (trace.verdict.bound, trace.host_syncs) == ("launch-queue", 0)
    assert (finding.evidence["queue_holds_ms"], finding.evidence["host_away_ms"]) == (about(32), about(80))
    assert (trace.step_ms, finding.predicted_speedup) == (about(100 + 80 - 32), about(1.48))
    assert report.what_if(queue_depth=512).predicted_step_ms == about(100 + 80 - 64)


def test_a_full_queue_that_outlasts_the_host_is_harmless(tmp_path):
    program = Program(queue_depth=256)
    for _ in program.steps(4):
        for _ in range(300):
            program.kernel(0.4)
        program.host(80)
    report = program.study(tmp_path).report
    assert (report.verdict.bound, only(report.findings, category="launch-queue").harmless) == ("gpu", True)
    assert report.gpu_idle_share < 0.01


def test_what_if_scales_regions_and_kernels(tmp_path):
    program = Program()
    for _ in program.steps():
        with program.region("prepare"):
            program.host(8)
        program.kernel(12, "gemm")
        program.item()
    report = syncscope.analyze(program.write(tmp_path / "built.json"))
    assert report.what_if(host={"prepare": 0.5}).predicted_step_ms == about(16)
    assert report.what_if(kernels={"ge*": 0.25}).predicted_step_ms == about(11)
    assert report.what_if(fix="scalar-read", kernels={"gemm": 0.25}).predicted_step_ms == about(8)
    with pytest.raises(syncscope.SyncscopeError, match="Its regions: prepare"):
        report.what_if(host={"prepair": 0.5})


def test_a_sync_in_every_fourth_step_is_spread_over_the_steps(tmp_path):
    program = Program()
    for step in program.steps(9):
        program.host(8)
        program.kernel(12)
        if step % 4 == 0:
            program.item()
    report = program.study(tmp_path).report
    assert (report.step_ms, report.fixed_step_ms) == (about(12 + 8 / 4), about(12))


def test_warm_up_does_not_pass_for_the_steady_state(tmp_path):
    program = Program()
    for step in program.steps():
        if step == 0:
            program.call("cudaLaunchKernel", until=program.now + 500)
        program.host(8)
        program.kernel(12)
        program.item()
    report = program.study(tmp_path).report
    assert report.step_ms == about(20)
    assert only(report.findings, rule="warm-up").evidence["one_off_ms"] == about(500)


@pytest.mark.parametrize(
    "name",
    [
        "loss_item",
        "masking_syncs",
        "two_sites",
        "harmless_item",
        "graph_pooling",
        "side_stream",
        "empty_cache",
        "preload_thread",
    ],
)
def test_real_fixes_gain_what_was_predicted_with_or_without_stacks(name, traces):
    variants = json.loads((traces / name / "truth.json").read_text())["variants"]
    measured = variants["before"]["step_ms"] / variants["after"]["step_ms"]
    for recording in ("before", "before.stack"):
        report = study_file(traces / name / f"{recording}.pt.trace.json.gz").report
        assert report.predicted_speedup == pytest.approx(measured, rel=0.08)
        assert report.speedup_range[0] <= measured <= report.speedup_range[1]


def test_the_profilers_time_is_taken_out(traces):
    timed = json.loads((traces / "launch_bound/truth.json").read_text())["variants"]["before"]["step_ms"]
    report = study_file(traces / "launch_bound/before.pt.trace.json.gz").report
    assert report.recorded_step_ms > 1.7 * timed
    assert report.step_ms == pytest.approx(timed, rel=0.1)
