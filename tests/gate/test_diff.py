import pytest
from gate.made_reports import function, job, nonzero, report, sync, trace

from syncscope.findings.report import Device, PlanStep
from syncscope.gate.diff import diff_reports
from syncscope.render.changes import diff_gains, diff_headline

A, B, C = (sync(function(name), predicted_speedup=gain) for name, gain in (("a", 1.3), ("b", 1.2), ("c", 1.1)))


def test_findings_are_fixed_new_changed_or_unchanged():
    twice, new = sync(function("b"), (2,) * 5), nonzero(function("d"))
    diff = diff_reports(report(A, B, C), report(twice, C, new))
    assert [
        (change.status, change.finding, change.before_per_step, change.after_per_step) for change in diff.changes
    ] == [
        ("fixed", A, 1, 0),
        ("new", new, 0, 1),
        ("changed", twice, 1, 2),
        ("unchanged", C, 1, 1),
    ]


def test_a_gain_that_another_fix_uncovered_is_a_change():
    diff = diff_reports(report(sync(predicted_speedup=1.01)), report(sync(predicted_speedup=1.85)))
    assert [change.status for change in diff.changes] == ["changed"]


def test_nothing_is_fixed_by_a_recording_that_cannot_show_it():
    diff = diff_reports(report(A), report(shows_syncs=False, step_ms=None))
    assert [change.status for change in diff.changes] == ["unknown"]
    assert (diff.predicted_speedup, diff.achieved_speedup, diff.after.host_syncs_per_step) == (None, None, None)
    assert "cannot show syncs" in diff.notes[0]


@pytest.mark.parametrize(
    ("left", "predicted", "span"),
    [([], 2.0, None), ([A, C], 1.2, None), ([C], 1.7, None), ([B], None, (1.3, 2.0)), ([A, B, C], None, None)],
)
def test_the_prediction_is_for_just_what_was_fixed(left, predicted, span):
    plan = [
        PlanStep(findings=[finding.id], step_ms=1, cumulative_speedup=speedup, best_alone_speedup=1)
        for finding, speedup in ((A, 1.3), (B, 1.7), (C, 2.0))
    ]
    diff = diff_reports(report(A, B, C, predicted_speedup=2.0, plan=plan), report(*left))
    assert (diff.predicted_speedup, diff.predicted_range) == (predicted, span)


def test_fixes_of_several_kinds_gain_at_least_what_the_best_does():
    loader = nonzero(category="input-pipeline", predicted_speedup=3.0)
    unpriced = nonzero(category="host-work", predicted_speedup=None, title="Host work", id="1")
    unpriced.rule = "slow-host-work"
    diff = diff_reports(report(A, loader, unpriced), report(step_ms=5))
    assert diff_gains(diff) == "Speedup: predicted at least 3.00x, achieved 4.00x."
    assert diff.notes == ['The prediction leaves out "Host work".']


def test_a_sync_that_became_harmless_counts_as_its_fix():
    diff = diff_reports(report(sync()), report(sync(predicted_speedup=1.0, harmless=True)))
    assert (diff.changes[0].status, diff.predicted_speedup) == ("changed", 1.25)


def test_the_step_time_comes_with_its_spread():
    before = report(A, durations=[20, 21, 22, 23, 90], step_ms=20)
    diff = diff_reports(before, report(durations=[17, 17, 18, 18, 19], step_ms=16))
    steps = diff.before.recorded
    assert (steps.min_ms, steps.low_ms, steps.median_ms, steps.high_ms, steps.max_ms) == (20, 21, 22, 23, 90)
    assert diff_headline(diff) == "The step is 1.25x faster. Findings: 1 fixed."
    assert diff_gains(diff) == "Speedup: predicted 1.25x, achieved 1.25x."


def test_a_difference_within_the_spread_is_not_called_a_gain():
    diff = diff_reports(report(durations=[15, 20, 25], step_ms=20), report(durations=[14, 19, 24], step_ms=19))
    assert diff_headline(diff) == "The step time has not measurably changed. Findings: no change."


def test_a_step_of_a_job_is_that_of_its_slowest_rank():
    ranks = job(trace(durations=[10, 30, 10]), trace(durations=[20, 10, 40]), step_ms=29)
    side = diff_reports(ranks, ranks).before
    assert (side.step_ms, side.recorded.steps, side.recorded.median_ms) == (29, 3, 30)


def test_heavy_profiler_overhead_is_pointed_out():
    diff = diff_reports(report(durations=[21, 21], step_ms=20), report(durations=[15, 15], step_ms=10))
    assert [note[:40] for note in diff.notes] == ["The profiler slowed a run by about 50%, "]


def test_another_gpu_is_pointed_out():
    before, after = (report(devices=[Device(index=0, name=name, busy_ms=1, idle_ms=1)]) for name in ("A100", "H200"))
    assert diff_reports(before, after).notes == ["The runs used different GPUs: A100, then H200."]
