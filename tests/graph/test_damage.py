"""Faults in the links between host and GPU are counted, lower the confidence, and invent nothing."""

import pytest
from built import Program, item_loop


def healthy():
    program = Program()
    for _ in program.steps(8):
        program.host(2)
        for _ in range(5):
            program.kernel(2)
    return program


def kernels(program):
    return [event for event in program.events if event["cat"] == "kernel"]


def launches(program):
    return [event for event in program.events if event["name"] == "cudaLaunchKernel"]


def drop(program, events):
    program.events = [event for event in program.events if not any(event is each for each in events)]


def shift_gpu(program, microseconds):
    for event in program.events:
        event["ts"] += 100_000 + (microseconds if event["pid"] == 0 else 0)
    program.now += 100


def repeat_ids(program):
    for event in (*kernels(program), *launches(program)):
        event["args"]["correlation"] %= 7


DAMAGE = {
    "missing-launches": lambda program: drop(program, launches(program)[7::6]),
    "missing-kernels": lambda program: drop(program, kernels(program)[7:30:6]),
    "gpu-recording-stopped": lambda program: drop(program, kernels(program)[22:]),
    "clock-skew": lambda program: shift_gpu(program, -3000),
    "repeated-correlation": repeat_ids,
}


@pytest.mark.parametrize("code", DAMAGE)
def test_damage_is_reported_and_gives_no_finding(code, tmp_path):
    assert healthy().study(tmp_path).report.confidence == "high"
    program = healthy()
    DAMAGE[code](program)
    report = program.study(tmp_path).report
    assert code in {warning.code for warning in report.warnings}
    assert report.confidence != "high"
    assert (report.findings, report.host_syncs) == ([], 0)
    assert report.verdict.bound in ("gpu", "unknown")


@pytest.mark.parametrize("microseconds", [-3000, 3000])
def test_a_skewed_clock_gives_the_same_prediction(microseconds, tmp_path):
    program = item_loop()
    expected = program.study(tmp_path).report.predicted_speedup
    shift_gpu(program, microseconds)
    assert program.study(tmp_path).report.predicted_speedup == pytest.approx(expected, rel=0.005)


def test_syncs_after_the_gpu_recording_stopped_add_no_gain(tmp_path):
    program = item_loop(host_ms=0.1, gpu_ms=12, steps=8)
    drop(program, [event for event in program.events if event["pid"] == 0][8:])
    report = program.study(tmp_path).report
    assert (report.host_syncs, report.verdict.bound) == (8, "gpu")
    assert report.predicted_speedup < 1.02


def test_with_no_gpu_work_the_trace_cannot_tell(traces):
    from syncscope.analysis.study import study_file

    report = study_file(traces / "profiler_modes/cpu_activity_only.pt.trace.json.gz").report
    assert (report.verdict.bound, report.shows_syncs, report.predicted_speedup) == ("unknown", False, None)
    assert "ProfilerActivity.CUDA" in report.warnings[0].message
