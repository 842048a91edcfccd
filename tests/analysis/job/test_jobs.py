import gzip
import json
import shutil

import pytest
from built import only, write_job

import syncscope
from syncscope.analysis.job.scaling import compare_scaling


def about(value):
    return pytest.approx(value, rel=0.03, abs=0.05)


def balanced(program, rank, step):
    program.kernel(10)
    return program.item


def late(ranks, extra):
    def step(program, rank, index):
        if rank in ranks:
            extra(program)
        return balanced(program, rank, index)

    return step


def loading(program):
    with program.region("enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"):
        program.host(15)


@pytest.mark.parametrize(
    ("extra", "words"),
    [
        (lambda p: p.host(15), "15 ms of host work"),
        (lambda p: p.kernel(15), "15 ms of GPU work"),
        (loading, "15 ms of waiting for data"),
    ],
)
def test_the_straggler_is_the_rank_that_waits_least_whatever_the_clocks(extra, words, tmp_path):
    job = syncscope.analyze(write_job(tmp_path, 4, late({2}, extra), skew_ms=400)).job
    finding = only(job.findings, rule="straggler")
    assert (job.straggler_ranks, finding.predicted_speedup) == ([2], about(27 / 12))
    assert words in finding.cause
    assert [rank.clock_offset_ms for rank in job.ranks] == [about(0), about(400), about(800), about(1200)]
    steps = [rank.steps[2] for rank in job.ranks]
    assert [each.waiting_ms for each in steps] == [about(15), about(15), about(0), about(15)]
    assert [each.exposed_ms for each in steps] == [about(2)] * 4


def test_two_stragglers(tmp_path):
    assert syncscope.analyze(write_job(tmp_path, 6, late({1, 4}, lambda p: p.host(15)))).job.straggler_ranks == [1, 4]


def test_ranks_that_take_turns_being_late_are_not_stragglers(tmp_path):
    def step(program, rank, index):
        program.kernel(15 * (rank == index % 4))
        return balanced(program, rank, index)

    job = syncscope.analyze(write_job(tmp_path, 4, step)).job
    assert (job.straggler_ranks, job.step_ms) == ([], about(27))
    assert "no rank is always last" in job.verdict.summary


def test_a_sync_on_one_rank_stalls_them_all(tmp_path):
    def step(program, rank, index):
        program.host(8)
        program.kernel(10)
        return program.item if rank == 1 else None

    report = syncscope.analyze(write_job(tmp_path, 3, step))
    finding = only(report.job.findings, category="host-sync")
    assert (finding.ranks, report.job.verdict.bound) == ([1], "sync")
    assert (report.job.step_ms, report.job.fixed_step_ms, finding.predicted_speedup) == (
        about(20),
        about(12),
        about(20 / 12),
    )
    assert report.what_if(fix=finding.id).speedup == about(20 / 12)


def test_a_finding_that_ranks_share_is_one_line(tmp_path):
    job = syncscope.analyze(write_job(tmp_path, 3, balanced)).job
    assert (only(job.findings, category="host-sync").ranks, job.straggler_ranks) == ([0, 1, 2], [])


def test_communication_beside_compute_is_overlapped(tmp_path):
    def step(program, rank, index):
        program.kernel(12, stream=9)
        return program.device_sync

    step = syncscope.analyze(write_job(tmp_path, 2, step)).job.ranks[0].steps[2]
    assert (step.overlapped_ms, step.exposed_ms) == (about(2), about(0))


def test_profiling_cycles_stay_apart(tmp_path):
    write_job(tmp_path, 2, balanced, name="host_{}.1000.pt.trace.json")
    write_job(
        tmp_path, 2, late({1}, lambda p: p.host(15)), first_step=10, start_ms=5000, name="host_{}.2000.pt.trace.json"
    )
    job = syncscope.analyze(tmp_path).job
    assert [(rank.cycle, rank.rank, round(rank.steps[2].waiting_ms)) for rank in job.ranks] == [
        (0, 0, 0),
        (0, 1, 0),
        (1, 0, 15),
        (1, 1, 0),
    ]
    assert job.straggler_ranks == [1]


def test_ranks_come_from_file_names_where_metadata_has_none(tmp_path):
    for path in write_job(tmp_path, 2, balanced, name="run-rank-{}.json").iterdir():
        path.write_text(json.dumps({"traceEvents": json.loads(path.read_text())["traceEvents"]}))
    assert [trace.rank for trace in syncscope.analyze(tmp_path).traces] == [0, 1]


def test_traces_without_ranks_are_no_job(traces):
    report = syncscope.analyze(traces / "loss_item")
    assert (report.job, len(report.traces), report.warnings) == (None, 3, [])


def test_missing_duplicate_and_unreadable_ranks_give_warnings_and_a_report(traces, tmp_path):
    for rank in (0, 2):
        shutil.copy(traces / f"ddp_straggler/rank{rank}.pt.trace.json.gz", tmp_path)
    shutil.copy(tmp_path / "rank0.pt.trace.json.gz", tmp_path / "rank0 copy.pt.trace.json.gz")
    (tmp_path / "rank1.pt.trace.json.gz").write_bytes(gzip.compress(b"Segmentation fault"))
    report = syncscope.analyze(tmp_path)
    assert ([trace.rank for trace in report.traces], report.job.straggler_ranks) == ([0, 2], [2])
    assert "rank 1, 3" in only(report.job.warnings, code="missing-ranks").message
    assert "rank0 copy" in only(report.job.warnings, code="duplicate-rank").message
    assert "rank1.pt.trace.json.gz" in only(report.warnings, code="unreadable-trace").message


def test_the_real_straggler_does_30_ms_of_host_work(traces):
    report = syncscope.analyze(traces / "ddp_straggler")
    finding = only(report.job.findings, rule="straggler")
    assert (finding.ranks, finding.evidence["extra_ms"]) == ([2], pytest.approx(30, rel=0.1))
    assert "Rank 2 is late because of about 3" in report.render()
    assert "ms of host work" in finding.cause


def test_worker_processes_give_the_same_report(traces):
    alone, shared_out = (syncscope.analyze(traces / "ddp_straggler", workers=count).render("json") for count in (1, 2))
    assert alone == shared_out


def test_scaling_says_where_the_added_time_went(tmp_path):
    def run(ranks):
        return str(
            write_job(
                tmp_path / f"world{ranks}",
                ranks,
                lambda program, rank, index: (program.kernel(8 / ranks), program.item)[1],
            )
        )

    scaling = compare_scaling([run(4), run(2)], False, None, 1, None)
    assert [(each.world_size, each.step_ms, each.compute_ms, each.communication_ms) for each in scaling.runs] == [
        (2, about(6), about(4), about(2)),
        (4, about(4), about(2), about(2)),
    ]
    assert (scaling.runs[1].speedup, scaling.runs[1].efficiency) == (about(1.5), about(0.75))
    assert "moving data between ranks" in scaling.summary


def test_scaling_of_real_runs_matches_their_timings(shared):
    folders = [shared / f"captures/ddp/world{size}" for size in (1, 2, 4)]
    timed = [json.loads((folder / "truth.json").read_text())["step_ms"] for folder in folders]
    scaling = compare_scaling([str(folder) for folder in folders], False, None, 1, None)
    assert [run.step_ms for run in scaling.runs] == pytest.approx(timed, rel=0.1)
