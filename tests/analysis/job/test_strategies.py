"""Each strategy is recognised, and gets its own remedies at the right price."""

import pytest
from analysis.job.built_ranks import MB, Exchange, ddp, fsdp2, tensor, write_ranks
from built import only

import syncscope


def about(value):
    return pytest.approx(value, rel=0.04)


def job_of(folder, ranks, step, **options):
    return syncscope.analyze(write_ranks(folder, ranks, step, **options), workers=1)


def words(report):
    parts = [report.job, *report.traces]
    return " ".join([part.verdict.summary for part in parts] + [each.fix for part in parts for each in part.findings])


def test_ddp_reduces_after_every_accumulated_pass(tmp_path):
    report = job_of(tmp_path, 2, ddp(passes=4))
    [split] = report.job.parallelism
    assert (split.strategy, split.size, split.exchanges_per_step, split.bytes_per_step) == ("ddp", 2, 4, 320 * MB)
    finding = only(report.job.findings, rule="reduction-every-pass")
    assert (finding.number, finding.fix_kind, finding.predicted_speedup) == (1, "no-sync", about(44 / 20))
    assert only(report.job.findings, fix_kind="compress-gradients").predicted_speedup == about(44 / (12 + 16 * 1.05))
    assert report.render().startswith("A job of 2 ranks: DDP\n")
    assert "Job of 2 ranks (DDP)" in report.render("markdown")


def test_ranks_of_which_none_is_late_have_the_jobs_verdict(tmp_path):
    report = job_of(tmp_path, 2, ddp(passes=4))
    assert [trace.verdict for trace in report.traces] == [report.job.verdict] * 2
    assert " late" not in words(report)


def test_one_rank_alone_has_the_same_remedy_and_says_what_it_cannot_know(tmp_path):
    [trace] = syncscope.analyze(write_ranks(tmp_path / "a", 2, ddp(passes=4)) / "rank1.pt.trace.json").traces
    assert only(trace.findings, rule="reduction-every-pass").predicted_speedup == about(44 / 20)
    [trace] = syncscope.analyze(write_ranks(tmp_path / "b", 2, ddp(compute=0.3)) / "rank1.pt.trace.json").traces
    assert "cannot show whether a rank is late" in trace.verdict.summary


@pytest.mark.parametrize(
    "step", [ddp(passes=4, no_sync=True), ddp(passes=2, sizes=[80 * MB, 20 * MB])], ids=["no_sync", "two models"]
)
def test_reductions_that_are_needed_are_left_alone(step, tmp_path):
    assert "no_sync" not in words(job_of(tmp_path, 2, step))


def test_one_bucket_could_leave_during_the_backward_pass(tmp_path):
    finding = only(job_of(tmp_path, 2, ddp(compute=30)).job.findings, rule="missed-overlap")
    assert (finding.fix_parameters, finding.predicted_speedup) == ({"megabytes": "19"}, about(38 / 32))


def test_a_wait_for_a_late_rank_is_not_promised_away(tmp_path):
    def step(rank):
        rank.kernel(30 * (rank.rank == 1) + 0.001)
        yield from ddp(passes=4)(rank)

    report = job_of(tmp_path, 3, step)
    for part in (report.job, report.traces[0]):
        assert only(part.findings, rule="reduction-every-pass").predicted_speedup == about(74 / 50)
    assert [trace.verdict.bound for trace in report.traces] == ["communication", "gpu", "communication"]
    assert "waits for rank 1" in report.traces[0].verdict.summary


def test_fsdp2_gathers_again_for_the_backward_pass(tmp_path):
    report = job_of(tmp_path, 2, fsdp2())
    finding = only(report.job.findings, rule="repeated-gathers")
    assert (finding.number, finding.predicted_speedup) == (1, about(18 / 14))
    assert "reshard_after_forward=False" in finding.fix
    assert "no_sync" not in words(report)


def test_fsdp2_with_accumulation_has_two_remedies_that_add_up(tmp_path):
    report = job_of(tmp_path, 2, fsdp2(passes=3))
    reductions, gathers = (
        only(report.job.findings, rule=each) for each in ("reduction-every-pass", "repeated-gathers")
    )
    assert (reductions.fix_kind, reductions.predicted_speedup) == ("fsdp2-sync-last", about(54 / 46))
    assert (gathers.fix_kind, gathers.predicted_speedup) == ("fsdp2-keep-between-passes", about(54 / 34))
    assert report.what_if(fix=[reductions.id, gathers.id]).predicted_step_ms == about(26)


def test_tensor_parallelism_that_mostly_waits_needs_fewer_ranks(tmp_path):
    report = job_of(tmp_path, 2, tensor(compute=4, reduce=20))
    finding = only(report.job.findings, category="communication")
    assert (finding.fix_kind, finding.predicted_speedup) == ("smaller-tensor-group", about(24 / 8))
    assert [each.strategy for each in report.job.parallelism] == ["tensor"]


def test_tensor_parallelism_that_pays_keeps_its_ranks(tmp_path):
    finding = only(job_of(tmp_path, 2, tensor(compute=20, reduce=8)).job.findings, category="communication")
    assert (finding.fix_kind, finding.predicted_speedup) == ("sequence-parallelism", None)


def test_an_unknown_strategy_is_said_and_gets_no_remedy_that_depends_on_it(tmp_path):
    def step(rank):
        rank.forward(1)
        yield Exchange("all_to_all", rank.everyone, 10, 50 * MB)
        yield from rank.backward(2)
        rank.update()

    report = job_of(tmp_path, 2, step)
    assert "the strategy is unknown" in report.render().splitlines()[0]
    assert only(report.job.findings, category="communication").fix_kind == "check-the-link"
    with pytest.raises(syncscope.SyncscopeError, match="does not show how the job is split"):
        report.on_ranks(4)


def test_a_step_that_waits_for_a_stalled_rank_is_not_more_gpu_work(tmp_path):
    turns = iter(range(5))

    def step(rank):
        rank.host(100 * (rank.rank == 0 and next(turns) == 2))
        yield from ddp()(rank)

    [trace] = syncscope.analyze(write_ranks(tmp_path, 2, step) / "rank1.pt.trace.json").traces
    assert "the GPU waits 100 ms longer in collectives" in only(trace.findings, rule="slow-step").cause
