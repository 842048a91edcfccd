"""Each warning, and each doubt that lowers the confidence."""

from dataclasses import replace

import pytest
from built import Program, item_loop, only

from syncscope.analysis.study import study_file, study_trace
from syncscope.read import read_trace
from syncscope.replay import window
from syncscope.trace import Recording


def codes(report):
    return {each.code for each in report.warnings} - {"no-stacks"}


def loop(step, steps=5, **options):
    program = Program(**options)
    for index in program.steps(steps):
        step(program, index)
    return program


def timed(program, folder, *timings_ms):
    trace = read_trace(program.write(folder / "built.json"))
    return study_trace(
        replace(trace, recording=Recording(unprofiled_step_ns=[round(ms * 1e6) for ms in timings_ms]))
    ).report


def test_a_clean_trace_has_no_doubt(tmp_path):
    report = item_loop().study(tmp_path).report
    doubts = report.doubts
    assert (codes(report), report.confidence, doubts.reasons) == (set(), "high", ())
    assert (doubts.steps_replayed, doubts.guessed_edges, doubts.timing_disagreement) == (4, 0, None)


def test_one_step(tmp_path):
    report = item_loop(steps=1).study(tmp_path).report
    assert (codes(report), report.confidence) == ({"one-step"}, "medium")


def test_no_steps(tmp_path):
    program = Program()
    program.kernel(5)
    program.item()
    report = program.study(tmp_path).report
    assert (codes(report), report.confidence) == ({"no-steps"}, "low")


def test_steps_that_vary_widen_the_range(tmp_path):
    def step(program, index):
        program.host([8, 3, 13, 3, 13][index])
        program.kernel(12)
        program.item()

    even, uneven = item_loop().study(tmp_path).report, loop(step).study(tmp_path).report
    assert uneven.doubts.step_spread == pytest.approx(0.25, abs=0.01)
    assert uneven.confidence == "medium"
    assert uneven.speedup_range[0] < even.speedup_range[0]


def test_a_large_overhead(traces):
    report = study_file(traces / "launch_bound/before.pt.trace.json.gz").report
    assert report.doubts.overhead_share > 0.4
    assert report.confidence != "high"
    assert any("profiler" in reason for reason in report.doubts.reasons)


def test_the_recorders_timing_wins_over_the_replay(tmp_path):
    report = timed(item_loop(), tmp_path, 25, 25, 25)
    assert (report.step_ms, codes(report), report.confidence) == (25, {"timings-disagree"}, "medium")
    assert report.doubts.timing_disagreement == pytest.approx(-0.2, abs=0.01)
    assert report.step_ms / report.fixed_step_ms == pytest.approx(report.predicted_speedup, rel=1e-3)


def test_a_slow_step_among_the_timed_ones(tmp_path):
    report = timed(item_loop(), tmp_path, 20, 20, 20, 100)
    assert (codes(report), report.confidence) == ({"uneven-timings"}, "medium")
    assert (report.whole_run.mean_step_ms, report.whole_run.median_step_ms) == (40, 20)


def test_waiting_with_no_visible_cause(tmp_path):
    def step(program, index):
        program.kernel(10)
        program.not_before[0, 7] = program.free_at() + 3
        program.kernel(10)
        program.item()

    report = loop(step).study(tmp_path).report
    assert (codes(report), report.confidence) == ({"unexplained-waits"}, "medium")


def test_a_replay_that_misses_the_recording(tmp_path):
    def step(program, index):
        program.host([1, 1, 1, 9][index])
        program.kernel([12, 1, 1, 1][index])

    report = loop(step, steps=4).study(tmp_path).report
    assert report.replay_error > 0.04
    assert "poor-replay" in codes(report)
    assert report.confidence != "high"


def test_work_from_before_the_recording_is_not_part_of_the_step(tmp_path):
    def step(program, index):
        program.not_before[0, 7] = 400
        program.kernel(10)
        program.host(2)

    report = loop(step, steps=1).study(tmp_path).report
    assert (report.verdict.bound, round(report.step_ms), codes(report)) == ("gpu", 10, {"earlier-work", "one-step"})


@pytest.mark.parametrize(("sync_records", "confidence"), [(True, "high"), (False, "medium")])
def test_guessed_waits_between_streams(sync_records, confidence, tmp_path):
    def step(program, index):
        for stream in (7, 9):
            program.kernel(10, stream=stream)
            program.stream_sync(stream)

    report = loop(step, sync_records=sync_records).study(tmp_path).report
    assert report.predicted_speedup == pytest.approx(1, abs=0.005)
    assert (report.confidence, report.doubts.guessed_edges > 0) == (confidence, not sync_records)


def test_a_long_trace_is_replayed_in_part_and_says_so(tmp_path, monkeypatch):
    def step(program, index):
        program.host(8)
        for _ in range(12):
            program.kernel(1)
        if index == 6:
            program.item()

    monkeypatch.setattr(window, "_MOST_LAUNCHES", 24)
    report = loop(step, steps=11).study(tmp_path).report
    assert (codes(report), report.doubts.steps_replayed, report.doubts.steps_seen) == ({"partly-replayed"}, 1, 10)
    # The one sync costs 8 ms in ten steps of 12.
    assert only(report.findings, rule="scalar-read").predicted_speedup == pytest.approx(128 / 120, rel=0.01)
