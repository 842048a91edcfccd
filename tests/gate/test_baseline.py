import pytest
from gate.made_reports import function, job, line, nonzero, report, sync, trace

from syncscope.findings.report import Notice
from syncscope.gate.check import check_report
from syncscope.gate.settings import Accepted, Settings

TWICE = (2, 2, 2, 2, 2)


def judge(baseline, now, **settings):
    return check_report(now, Settings(**settings), baseline)


def failing(result):
    return [(site.status, site.finding) for site in result.sites if site.fails]


def test_a_new_site_fails_although_the_total_is_unchanged():
    result = judge(report(sync()), report(nonzero()))
    assert result.outcome == "failed"
    assert [(site.status, site.finding) for site in result.sites] == [("new", nonzero()), ("fixed", sync())]


def test_a_higher_count_fails_although_the_total_is_unchanged():
    result = judge(report(sync(), nonzero(counts=TWICE)), report(sync(counts=TWICE), nonzero()))
    assert failing(result) == [("more-frequent", sync(counts=TWICE))]
    assert (result.sites[0].baseline_per_step, result.sites[0].per_step) == (1, 2)


def test_times_and_findings_that_are_not_syncs_are_not_judged():
    slower = report(sync(blocked_ms=900, predicted_speedup=3), nonzero(category="launch-bound"), step_ms=500)
    assert judge(report(sync()), slower).outcome == "passed"


def test_moved_lines_and_another_checkout_pass():
    baseline = report(sync(line(10, "a.item()", file="/home/a/train.py")))
    assert judge(baseline, report(sync(line(55, "a.item()", file="/ci/7/train.py")))).outcome == "passed"


@pytest.mark.parametrize("period", [1, 2, 3, 4, 7, 100])
@pytest.mark.parametrize(("always", "burst"), [(0, 1), (0, 6), (2, 1)])
def test_the_same_code_passes_with_any_number_of_steps(period, always, burst):
    def recording(steps, phase):
        counts = [always + burst * (step % period == phase) for step in range(steps)]
        return report(sync(counts=counts), steps=steps)

    for phase in range(min(period, 3)):
        for recorded in (3, 5, 12):
            for steps in (3, 4, 5, 9, 12, 40):
                assert judge(recording(recorded, phase), recording(steps, phase)).outcome == "passed"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((1, 1, 1, 1, 1), (1, 1, 2, 1, 1)),
        ((1, 1, 1, 1, 1), (1,) * 39 + (2,)),
        ((1, 1, 1, 1, 1), (2, 2)),
        ((0, 0, 1, 0, 0), (0, 1, 0, 1, 0)),
        ((0, 0, 1, 0, 0), (1, 1, 1)),
        ((0, 0, 1, 0, 0), (1,) * 20),
        ((0, 0, 6, 0, 0), (0, 0, 7)),
    ],
)
def test_more_syncs_a_step_fail_with_any_number_of_steps(before, after):
    result = judge(report(sync(counts=before), steps=len(before)), report(sync(counts=after), steps=len(after)))
    assert [status for status, _ in failing(result)] == ["more-frequent"]


def lines(*sites):
    """Exact lines of one function, numbered as the analysis numbers them. Each is a source text and a count."""
    return report(
        *(
            sync(line(10 + number, source), (count,) * 5, suffix=f"-{number + 1}" if number else "")
            for number, (source, count) in enumerate(sites)
        )
    )


@pytest.mark.parametrize(
    ("after", "statuses"),
    [
        ([("b.item()", 3)], {"a.item()": "fixed", "b.item()": "known"}),
        ([("b.item()", 3), ("a.item()", 1)], {"a.item()": "known", "b.item()": "known"}),
        ([("renamed.item()", 1), ("b.item()", 3)], {"renamed.item()": "known", "b.item()": "known"}),
        ([("c.item()", 1), ("a.item()", 1), ("b.item()", 3)], {"c.item()": "new", "a.item()": "known"}),
        ([("b.item()", 3), ("c.item()", 1)], {"a.item()": "fixed", "c.item()": "new"}),
        ([("a.item()", 2), ("b.item()", 2)], {"a.item()": "more-frequent", "b.item()": "known"}),
    ],
)
def test_lines_of_one_function_are_told_apart_by_their_text(after, statuses):
    result = judge(lines(("a.item()", 1), ("b.item()", 3)), lines(*after))
    assert {site.finding.location.source: site.status for site in result.sites}.items() >= statuses.items()


@pytest.mark.parametrize(
    ("counts", "outcome"),
    [([3], "passed"), ([1], "passed"), ([4], "failed"), ([3, 1], "failed"), ([1, 1, 2], "failed")],
)
def test_lines_with_no_source_text_are_told_apart_by_their_counts(counts, outcome):
    assert judge(lines((None, 1), (None, 3)), lines(*((None, count) for count in counts))).outcome == outcome


PLAIN = report(sync(counts=TWICE))
FUNCTIONS = report(sync(function("step")), sync(function("log")))
LINES = report(sync(line(12, "a.item()")), sync(line(40, "b.item()", function="log")))


@pytest.mark.parametrize("baseline", [PLAIN, FUNCTIONS, LINES])
@pytest.mark.parametrize("now", [PLAIN, FUNCTIONS, LINES])
def test_recordings_of_different_detail_match(baseline, now):
    result = judge(baseline, now)
    assert result.outcome == "passed"
    assert {site.status for site in result.sites} == {"known"}
    assert bool(result.notes) == (baseline is not now)


@pytest.mark.parametrize(
    ("baseline", "now"),
    [
        (PLAIN, report(sync(function("step")), sync(function("log")), sync(function("extra")))),
        (PLAIN, report(sync(function("step")), nonzero(function("step")))),
        (FUNCTIONS, report(sync(), sync(scopes=["validation"]))),
        (FUNCTIONS, report(sync(counts=(3,) * 5))),
        (FUNCTIONS, report(sync(line(12)), sync(line(70, function="extra")))),
        (FUNCTIONS, report(sync(function("step")), sync(function("extra")))),
        (FUNCTIONS, report(sync(line(12)), sync(line(13), suffix="-2"))),
    ],
)
def test_different_detail_lets_no_new_site_through(baseline, now):
    assert judge(baseline, now).outcome == "failed"


def test_a_site_that_only_the_recorder_has_no_frame_for_still_matches():
    baseline = report(sync(function("step")), nonzero(function("forward")))
    assert judge(baseline, report(sync(line(12)), nonzero())).outcome == "passed"


def test_a_recording_with_no_operators_is_compared_by_its_total_and_never_passes():
    def gpu_only(count):
        return report(sync(counts=(count,) * 5, op="cudaStreamSynchronize"), top_operators=[])

    assert judge(report(sync()), gpu_only(1)).outcome == "cannot-tell"
    assert judge(report(sync()), gpu_only(2)).outcome == "failed"
    assert judge(gpu_only(1), gpu_only(1)).outcome == "passed"


def test_a_recording_with_no_steps_does_not_compare_with_one_that_has_them():
    def whole(count):
        return report(sync(counts=(count,)), steps=1, step_source="none")

    assert judge(whole(5), report(sync(counts=TWICE))).outcome == "cannot-tell"
    assert judge(whole(5), whole(6)).outcome == "failed"


def test_a_site_that_one_slow_step_splits_in_two_is_not_new():
    baseline = report(sync(related_op="aten::cat"))
    split = report(sync(counts=(0, 1, 1, 1, 1), related_op="aten::cat"), sync(counts=(1, 0, 0, 0, 0), suffix="x"))
    assert judge(baseline, split).outcome == "passed"
    assert judge(baseline, report(sync())).outcome == "failed"


def test_a_counter_in_an_occasional_scope_is_not_a_new_site():
    def once(scope):
        return report(sync(counts=(0, 0, 1, 0, 0), scopes=[scope]))

    assert judge(once("evaluate 100"), once("evaluate 200")).outcome == "passed"
    assert judge(report(sync(scopes=["layer 1"])), report(sync(scopes=["layer 2"]))).outcome == "failed"


def test_a_rule_that_only_the_stack_reveals_is_not_a_new_site():
    assert judge(report(sync()), report(sync(function("step"), rule="grad-scaler"))).outcome == "passed"


def test_a_sync_on_one_rank_fails_the_job_with_the_jobs_own_finding():
    merged = nonzero(ranks=[1], predicted_speedup=1.5)
    result = judge(job(trace(sync()), trace(sync())), job(trace(sync()), trace(sync(), nonzero()), findings=[merged]))
    assert failing(result) == [("new", merged)]


def test_more_ranks_with_the_same_syncs_pass():
    assert judge(report(sync()), job(*(trace(sync()) for _ in range(4)))).outcome == "passed"


CUT_OFF = [Notice(code="truncated", message="The file ends early.")]


@pytest.mark.parametrize("incomplete", [report(shows_syncs=False), report(warnings=CUT_OFF)])
def test_an_incomplete_baseline_or_trace_cannot_tell(incomplete):
    assert judge(incomplete, report()).outcome == "cannot-tell"
    assert judge(incomplete, report(sync())).outcome == "cannot-tell"
    result = judge(report(sync()), incomplete)
    assert result.outcome == "cannot-tell"
    assert not result.sites  # Nothing is called fixed


def test_what_a_trace_that_cannot_show_syncs_hints_at_is_not_judged():
    assert judge(report(), report(sync(), shows_syncs=False)).outcome == "cannot-tell"


def test_a_new_site_in_a_cut_off_trace_still_fails():
    assert judge(report(), report(sync(), warnings=CUT_OFF)).outcome == "failed"


def test_an_accepted_site_passes_up_to_its_count():
    accept = [Accepted(op="aten::item", max_per_step=1, reason="Early stopping")]
    result = judge(report(), report(sync()), accept=accept)
    assert (result.outcome, result.sites[0].reason) == ("passed", "Early stopping")
    result = judge(report(), report(sync(counts=TWICE)), accept=accept)
    assert result.outcome == "failed"
    assert "over its max-per-step of 1" in result.notes[0]
