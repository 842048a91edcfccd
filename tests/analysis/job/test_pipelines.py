"""With p stages that each take s for one of m micro-batches, a step takes (m + p - 1) * s."""

import pytest
from analysis.job.built_ranks import MB, Exchange, pipeline, write_ranks
from built import only

import syncscope
from syncscope.render.page.summary import job_summary, rank_summary


def about(value):
    return pytest.approx(value, rel=0.05, abs=0.3)


def job_of(folder, loads, describes=True, **settings):
    ranks = len(loads) * settings.get("replicas", 1)
    return syncscope.analyze(write_ranks(folder, ranks, pipeline(loads, **settings), describes, 400), workers=1)


@pytest.mark.parametrize("describes", [True, False], ids=["peers named", "peers inferred"])
def test_a_heavy_stages_work_is_moved_and_not_removed(describes, tmp_path):
    report = job_of(tmp_path, [3, 9, 3], describes)
    job, finding = report.job, only(report.job.findings, rule="heavy-stage")
    assert (finding.ranks, finding.number, job.step_ms) == ([1], 1, about(8 * 9 + 6))
    assert finding.predicted_speedup == pytest.approx(78 / (10 * 5), rel=0.05)
    assert job.verdict.summary.startswith("Stage 1 of the pipeline has 3.0x the work")
    assert [trace.verdict.bound for trace in report.traces] == ["communication", "gpu", "communication"]
    assert all(trace.verdict.summary.endswith(job.verdict.summary) for trace in report.traces)
    assert [each.rule for each in job.findings if each.category == "communication"] == ["heavy-stage"]
    assert [rank.clock_offset_ms for rank in job.ranks] == pytest.approx([0, 400, 800], abs=0.05)
    assert [(stage.waiting_ms, stage.moving_ms < 1) for stage in job.stages] == [
        (about(54), True),
        (about(6), True),
        (about(54), True),
    ]


def test_a_wait_for_a_stage_is_communication_and_not_metrics(tmp_path):
    phases = {each.name: each.gpu_ms for each in job_of(tmp_path, [3, 9]).traces[0].phases}
    assert (phases["communication"], phases.get("metrics", 0)) == (about(51), about(0))


def test_the_bubble_of_even_stages_shrinks_with_more_micro_batches(tmp_path):
    job = job_of(tmp_path, [12, 12, 12], micro_batches=2).job
    finding = only(job.findings, category="communication")
    assert (finding.rule, finding.evidence["bubble_share"]) == ("pipeline-bubble", pytest.approx(2 / 4, abs=0.01))
    assert finding.fix_parameters == {"times": "four times"}
    assert finding.predicted_speedup == pytest.approx(4 * 12 / (10 * 3), rel=0.03)
    assert job.straggler_ranks == []


def test_slow_transfers_are_moving_data(tmp_path):
    job = job_of(tmp_path, [3, 3], micro_batches=16, transfer=2).job
    assert only(job.findings, rule="stage-waits").fix_kind == "smaller-messages"
    assert job.verdict.summary.startswith("Moving data between the pipeline's stages")


@pytest.mark.parametrize("describes", [True, False], ids=["peers named", "peers inferred"])
def test_replicas_of_a_pipeline_share_its_stages(describes, tmp_path):
    job = job_of(tmp_path, [3, 9], describes, replicas=2).job
    assert [stage.ranks for stage in job.stages] == [[0, 1], [2, 3]]
    assert job.verdict.summary.startswith("Stage 1 (ranks 2-3) of the pipeline")
    if describes:
        assert [(each.strategy, each.size) for each in job.parallelism] == [("data", 2), ("pipeline", 2)]


def test_a_stage_that_is_late_on_the_host_is_not_told_to_move_layers(tmp_path):
    job = job_of(tmp_path, [3, 3], before=lambda rank: rank.host(30 * (rank.rank == 0))).job
    assert only(job.findings, rule="straggler").cause.startswith("Rank 0 is late because of about 30 ms of host work")
    assert only(job.findings, rule="straggler").predicted_speedup is None
    assert not {"heavy-stage", "pipeline-bubble"} & {each.rule for each in job.findings}


def test_with_a_stage_missing_no_stage_is_blamed(tmp_path):
    (write_ranks(tmp_path, 4, pipeline([3, 3, 9, 3])) / "rank3.pt.trace.json").unlink()
    job = syncscope.analyze(tmp_path, workers=1).job
    assert (job.stages, job.straggler_ranks) == ([], [])
    assert only(job.findings, category="communication").fix_kind == "record-all-stages"


def test_the_ranks_on_one_clock_show_the_bubble(tmp_path):
    report = job_of(tmp_path, [12, 12], micro_batches=1)
    first, second = (rank.activity[20::40] for rank in report.job.ranks)
    assert (report.job.clock.duration_ms, first, second) == (about(24), "ffwwwwwwbbbb", "wwffbbbbwwww")
    assert "Timeline of all ranks" in report.render()


def test_a_heavy_stage_is_not_shown_as_good_news(tmp_path):
    report = job_of(tmp_path, [3, 9])
    for part in (job_summary(report.job, [], "a step"), *map(rank_summary, report.traces)):
        assert part["badge"] == {"text": "Limited by a slow stage", "tone": "warn"}
    assert (report.job.verdict.bound, report.job.verdict.is_good) == ("gpu", False)


def test_stages_are_in_the_order_of_the_messages(tmp_path):
    def backwards(rank):
        for _ in range(4):
            yield from [Exchange("recv", rank.everyone, 0.02, MB, rank.rank + 1)] * (rank.rank < 2)
            rank.forward(3)
            yield from [Exchange("send", rank.everyone, 0.02, MB, rank.rank - 1)] * (rank.rank > 0)
        rank.update()

    job = syncscope.analyze(write_ranks(tmp_path, 3, backwards), workers=1).job
    assert [stage.ranks for stage in job.stages] == [[2], [1], [0]]


@pytest.mark.parametrize(("transfer", "first"), [(0.8, "heavy-stage"), (6, "stage-waits")])
def test_transfers_come_before_a_heavy_stage_only_if_they_could_gain_more(transfer, first, tmp_path):
    job = job_of(tmp_path, [1.5, 9], transfer=transfer).job
    assert {"heavy-stage", "stage-waits"} <= {each.rule for each in job.findings}
    assert only(job.findings, number=1).rule == first
    assert job.verdict.summary.startswith("Stage 1 of the pipeline") == (first == "heavy-stage")
