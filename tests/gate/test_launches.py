"""A folder to which several launches have added their traces."""

import pytest
from built import Program
from gate.made_reports import job, line, sync, trace

import syncscope
from syncscope.findings.document import Report
from syncscope.findings.report import Notice
from syncscope.gate.check import check_report
from syncscope.gate.diff import diff_reports
from syncscope.gate.settings import Settings

SYNC = sync(line(7))


def launch(number, *findings, folder="out", worker="gpu1", **fields):
    path = f"{folder}/{worker}_{4100 + number}.{1700000000000000000 + number}.pt.trace.json"
    return trace(*findings, **{"path": path, "launch": number, **fields})


def judge(*traces, **options):
    return check_report(Report(traces=list(traces)), Settings(), **options)


def test_only_the_latest_launch_is_judged():
    result = judge(launch(0, SYNC), launch(1))
    assert result.outcome == "passed"
    assert "leaves out 1 earlier trace, such as out/gpu1_4100." in result.notes[0]
    assert judge(launch(0), launch(1, SYNC)).outcome == "failed"


@pytest.mark.parametrize(
    "other", [{"folder": "other"}, {"command": ["evaluate.py"]}, {"path": "out/before.json"}, {"launch": 1}]
)
def test_another_folder_command_chosen_name_or_cycle_is_not_replaced(other):
    assert judge(launch(0, SYNC, **other), launch(1)).outcome == "failed"


def test_a_file_that_is_named_is_judged():
    earlier = launch(0, SYNC)
    assert judge(earlier, launch(1), named=[earlier.path]).outcome == "failed"


def test_a_sync_that_only_an_earlier_launch_of_the_baseline_had_is_new():
    baseline = Report(traces=[launch(0, SYNC), launch(1)])
    assert [site.status for site in judge(launch(2, SYNC), baseline=baseline).sites] == ["new"]
    assert [change.status for change in diff_reports(baseline, Report(traces=[launch(2, SYNC)])).changes] == ["new"]


@pytest.mark.parametrize(("folder", "findings", "outcome"), [("out", [SYNC], "passed"), ("other", [], "cannot-tell")])
def test_an_earlier_job_that_lacks_a_rank_counts_only_in_another_folder(folder, findings, outcome):
    missing = [Notice(code="missing-ranks", message="No trace for rank 2.")]
    earlier = job(*(launch(0, *findings, folder=folder, worker=f"rank{at}") for at in (0, 1)), warnings=missing)
    later = job(launch(1, worker="rank0"), launch(1, worker="rank1"))
    for rank in earlier.job.ranks:
        rank.trace += 2
    both = Report(traces=later.traces + earlier.traces, job=later.job, other_jobs=[earlier.job])
    assert check_report(both, Settings()).outcome == outcome


def test_a_folder_of_real_files(tmp_path):
    for pid, syncs in ((5200, True), (4100, False)):
        program = Program()
        program.now = 0 if syncs else 86_400_000
        for _ in program.steps():
            program.kernel(2)
            program.item() if syncs else program.host(3)
        program.write(tmp_path / f"gpu1_{pid}.170000000000000{pid}.pt.trace.json")
    assert syncscope.check(tmp_path).outcome == "passed"
    assert syncscope.check(sorted(tmp_path.iterdir())).outcome == "failed"
