"""Release 24eae37 had two findings for all waits between ranks. What they stood for now has rules of its own."""

import gzip
from pathlib import Path

import pytest
from analysis.job.built_ranks import ddp, fsdp2, pipeline, tensor, write_ranks
from msgspec.structs import replace

from syncscope.analysis import analyze_paths
from syncscope.findings.document import decode_report
from syncscope.gate.check import check_report
from syncscope.gate.diff import diff_reports
from syncscope.gate.settings import Accepted, Settings

JOBS = {"ddp": ddp(passes=4), "fsdp2": fsdp2(), "tensor": tensor(4, 16), "pipeline": pipeline([3, 9])}


def report_on(step, folder):
    return analyze_paths([write_ranks(folder, 2, step)], workers=1).report


def released(name):
    """What that release wrote for the same built job."""
    path = Path(__file__).parent / "24eae37" / "jobs" / f"{name}.json.gz"
    return decode_report(gzip.decompress(path.read_bytes()), str(path))


def statuses(before, after):
    return {each.status for each in diff_reports(before, after).changes if each.finding.category == "communication"}


@pytest.mark.parametrize("name", JOBS)
def test_an_unchanged_job_has_nothing_fixed_or_new(name, tmp_path):
    then, now = released(name), report_on(JOBS[name], tmp_path)
    assert set() < statuses(then, now) | statuses(now, then) <= {"unchanged", "changed"}
    accept = [Accepted(reason="kept", id=each.id) for each in then.job.findings]
    assert check_report(now, Settings(), then).outcome == "passed"
    assert check_report(now, Settings(accept=accept)).outcome == "passed"


def test_a_straggler_that_is_a_heavy_stage_is_the_same_finding(tmp_path):
    then = released("pipeline")
    waits = next(each for each in then.job.findings if each.rule == "exposed-communication")
    then.job.findings.append(replace(waits, id="3ea43526", rule="straggler"))
    changes = diff_reports(then, report_on(JOBS["pipeline"], tmp_path)).changes
    assert [each.before[0].rule for each in changes if each.finding.rule == "heavy-stage"] == ["straggler"]


def test_waits_that_are_gone_are_still_fixed(tmp_path):
    assert statuses(released("tensor"), report_on(tensor(40, 0.1), tmp_path)) == {"fixed"}


def test_todays_reports_keep_the_rules_apart(tmp_path):
    before, after = report_on(ddp(passes=4), tmp_path / "a"), report_on(ddp(passes=4, no_sync=True), tmp_path / "b")
    fixed = [each.finding.rule for each in diff_reports(before, after).changes if each.status == "fixed"]
    assert fixed == ["reduction-every-pass"]
