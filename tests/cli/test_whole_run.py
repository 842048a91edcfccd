"""The whole run in the report and the gate, on a real one that saves every 100 steps and logs every 20."""

from dataclasses import replace

import pytest
from built import item_loop, only
from msgspec import structs
from programs import ROOT

from syncscope.analysis.study import study_trace
from syncscope.findings.document import Report
from syncscope.gate.check import check_report
from syncscope.gate.settings import Accepted, Settings
from syncscope.read import read_trace

RECORDINGS = ROOT / "tests/recordings"


@pytest.fixture(scope="module")
def recorded():
    return read_trace(RECORDINGS / "periodic.pt.trace.json.zst")


@pytest.fixture(scope="module")
def caught(recorded):
    """The trace holds a step with the syncs."""
    return Report(traces=[study_trace(recorded).report])


@pytest.fixture(scope="module")
def missed(recorded, tmp_path_factory):
    """The same run, had its trace held no sync."""
    program = item_loop()
    program.events = [each for each in program.events if "Synchronize" not in each["name"]]
    trace = read_trace(program.write(tmp_path_factory.mktemp("run") / "built.json"))
    unmarked = replace(recorded.recording, threads=(), unprofiled_step_ns=())
    return Report(traces=[study_trace(replace(trace, recording=unmarked)).report])


def test_a_checkpoint_leads_with_its_line_and_its_share_of_the_run(caught):
    trace = caught.traces[0]
    stall, run = only(trace.findings, rule="periodic-stall"), trace.whole_run
    assert (stall.number, stall.location.source, stall.evidence["period_steps"]) == (1, "torch.save(", 100)
    assert stall.run_speedup == pytest.approx(run.mean_step_ms / run.median_step_ms, rel=0.03)
    assert trace.verdict.summary.startswith("Saving a checkpoint takes 32% of the whole run")
    assert "slow-step" not in {each.rule for each in trace.findings}


def test_a_gain_is_weighted_by_the_whole_run(caught):
    run, finding = caught.traces[0].whole_run, only(caught.traces[0].findings, rule="fp32-products")
    saved_ms = run.median_step_ms * (1 - 1 / finding.predicted_speedup)
    assert finding.run_speedup == pytest.approx(run.mean_step_ms / (run.mean_step_ms - saved_ms), rel=1e-3)


@pytest.mark.parametrize("name", ["caught", "missed"])
def test_the_gate_counts_rare_syncs_at_their_rate_in_the_run(name, request):
    report = request.getfixturevalue(name)
    result = check_report(report, Settings())
    assert (result.outcome, result.checks[0].value) == ("failed", pytest.approx(1 / 20 + 4 / 100, rel=0.1))
    assert check_report(report, Settings(max_syncs_per_step=0.1)).outcome == "passed"
    accepted = [Accepted(reason="logging and saving", file="periodic.py")]
    assert check_report(report, Settings(accept=accepted)).outcome == "passed"


def test_a_rare_sync_is_the_same_whether_or_not_the_trace_caught_it(caught, missed):
    for report, baseline in ((caught, missed), (missed, caught)):
        assert [site.status for site in check_report(report, Settings(), baseline).sites] == ["known", "known"]


def test_a_rare_sync_is_new_only_against_a_baseline_that_could_have_seen_it(missed):
    clean = structs.replace(missed.traces[0], findings=[])
    assert check_report(missed, Settings(), Report(traces=[clean])).outcome == "failed"
    unwatched = check_report(missed, Settings(), Report(traces=[structs.replace(clean, whole_run=None)]))
    assert (unwatched.outcome, "rare ones were not compared" in unwatched.notes[-1]) == ("passed", True)


def test_a_rollout_is_in_the_report():
    report = study_trace(read_trace(RECORDINGS / "ppo.pt.trace.json.zst")).report
    assert "rollout" in report.verdict.summary
    assert (report.whole_run.period, [each.name for each in report.step_kinds]) == (16, ["usual", "slow"])


def test_a_damaged_account_of_the_run_cannot_pass_the_gate(recorded):
    damaged = replace(recorded, recording=replace(recorded.recording, run=None, run_is_damaged=True))
    report = Report(traces=[study_trace(damaged).report])
    assert check_report(report, Settings(max_syncs_per_step=5)).outcome == "cannot-tell"


def test_timings_after_a_profiler_has_run_are_doubted(recorded):
    def warnings(is_after):
        trace = replace(recorded, recording=replace(recorded.recording, timed_after_profiler=is_after))
        return {each.code for each in study_trace(trace).report.warnings}

    assert warnings(True) - warnings(False) == {"timed-after-profiler"}
