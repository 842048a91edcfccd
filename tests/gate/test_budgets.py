import pytest
from gate.made_reports import job, nonzero, report, sync, trace

from syncscope.findings.document import Report
from syncscope.findings.report import Notice
from syncscope.gate.check import check_report
from syncscope.gate.settings import Accepted, Settings


def outcome(now, baseline=None, **settings):
    return check_report(now, Settings(**settings), baseline).outcome


def test_with_no_settings_any_sync_fails():
    assert outcome(report()) == "passed"
    assert outcome(report(sync(counts=(0, 0, 1, 0, 0)))) == "failed"


@pytest.mark.parametrize(
    ("budget", "kept", "broken"),
    [("max_syncs_per_step", 2, 1.9), ("max_predicted_loss", 0.21, 0.19), ("max_gpu_idle_share", 0.3, 0.29)],
)
def test_each_budget_has_its_edge(budget, kept, broken):
    now = report(sync(), nonzero(), predicted_speedup=1.25, gpu_idle_share=0.3)
    assert outcome(now, **{budget: kept}) == "passed"
    assert outcome(now, **{budget: broken}) == "failed"


def test_a_budget_applies_beside_a_baseline():
    assert outcome(report(sync()), report(sync()), max_syncs_per_step=0) == "failed"
    assert outcome(report(sync()), report(nonzero()), max_syncs_per_step=5) == "failed"


def test_accepted_syncs_do_not_count():
    accept = [Accepted(rule="scalar-read", reason="Logging")]
    assert outcome(report(sync()), accept=accept) == "passed"
    result = check_report(report(sync(), nonzero()), Settings(accept=accept))
    assert [(site.status, site.finding.op) for site in result.sites] == [
        ("over-budget", "aten::nonzero"),
        ("accepted", "aten::item"),
    ]


def test_an_acceptance_that_fits_nothing_is_pointed_out():
    result = check_report(report(), Settings(accept=[Accepted(rule="scalar-read", reason="Logging")]))
    assert (result.outcome, result.notes) == ("passed", ['No sync matches the finding accepted as "Logging".'])


def test_the_worst_rank_counts():
    ranks = job(trace(gpu_idle_share=0.1), trace(sync(), gpu_idle_share=0.5))
    assert outcome(ranks, max_syncs_per_step=0.5) == "failed"
    assert outcome(ranks, max_gpu_idle_share=0.4) == "failed"


def test_a_figure_that_is_null_cannot_tell():
    assert outcome(report(predicted_speedup=None), max_predicted_loss=1) == "cannot-tell"
    assert outcome(job(trace(), trace(gpu_idle_share=None)), max_gpu_idle_share=1) == "cannot-tell"
    assert outcome(report(sync(), gpu_idle_share=None), max_gpu_idle_share=1, max_syncs_per_step=0) == "failed"


@pytest.mark.parametrize("settings", [{}, {"max_syncs_per_step": 9}, {"max_gpu_idle_share": 1}])
@pytest.mark.parametrize(
    "incomplete",
    [
        Report(traces=[]),
        report(shows_syncs=False),
        job(trace(), trace(shows_syncs=False)),
        job(trace(), trace(), warnings=[Notice(code="duplicate-rank", message="b.json is left out.")]),
        report(warnings=[Notice(code="truncated", message="The file ends early.")]),
        report(warnings=[Notice(code="unreadable-events", message="Skipped 3 parts.")]),
        Report(traces=[trace()], warnings=[Notice(code="unreadable", message="rank1.json: not JSON")]),
    ],
)
def test_missing_evidence_never_passes(incomplete, settings):
    result = check_report(incomplete, Settings(**settings))
    assert result.outcome == "cannot-tell"
    assert result.missing_evidence


def test_missing_ranks_pass_only_where_allowed():
    sampled = job(trace(), trace(), warnings=[Notice(code="missing-ranks", message="6 of 8 ranks are missing.")])
    assert outcome(sampled) == "cannot-tell"
    assert outcome(sampled, allow_missing_ranks=True) == "passed"
