"""Traces of real libraries.

`recordings` has rank 0 of some programs of benchmarks/parallel, recorded with `--untimed` over gloo on a CPU.
`recordings/nccl` has whole jobs on one H200, with torch 2.11. The host was overloaded, so calls stall at random.
"""

import re
from pathlib import Path

import pytest
from built import only

import syncscope
from syncscope.analysis.study import study_file
from syncscope.rules import RULES

RECORDINGS = Path(__file__).parent / "recordings"


@pytest.mark.parametrize(
    ("program", "strategies"),
    [
        ("fsdp1", ["fsdp1"]),
        ("zero2", ["zero"]),
        ("zero3", ["zero3"]),
        ("hybrid", ["fsdp2", "replicas"]),
        ("fsdp2-and-tensor", ["fsdp2", "tensor"]),
        ("ddp-extras", ["ddp", "zero"]),
        ("tensor-sequence", ["tensor"]),
        ("tensor-inference", ["tensor"]),
        ("pipeline-and-ddp", ["ddp", "pipeline"]),
    ],
)
def test_the_strategy_is_told_from_one_rank(program, strategies):
    [trace] = syncscope.analyze(RECORDINGS / f"{program}.pt.trace.json.zst").traces
    assert [each.strategy for each in trace.parallelism if each.strategy != "unknown"] == strategies


@pytest.mark.parametrize(
    ("program", "kinds"),
    [
        ("fsdp1", ["fsdp1-no-sync", "fsdp1-keep-weights"]),
        ("zero2", ["zero-stage-1"]),
        ("zero3", ["zero-fewer-passes", "zero-keep-weights"]),
        ("hybrid", ["fsdp2-keep-weights"]),
        ("pipeline-and-ddp", []),  # The schedule holds the gradients back by itself.
    ],
)
def test_needless_exchanges_get_the_librarys_own_remedy(program, kinds):
    """With no GPU there is no report on them, so this asks the rules."""
    context = study_file(RECORDINGS / f"{program}.pt.trace.json.zst").context
    found = [each for rule in ("reduction-every-pass", "repeated-gathers") for each in RULES[rule].check(context)]
    assert [each.advice.fix.kind for each in found] == kinds


@pytest.mark.parametrize(
    ("strategy", "remedy", "speedup"),
    [
        ("ddp", "no-sync", (2.8, 4)),  # Three of four reductions go.
        ("fsdp2", "fsdp2-keep-weights", (1.35, 1.52)),  # Four of twelve equal collectives go.
        ("tensor", "smaller-tensor-group", (3, 4)),  # Twice 4.4 ms of work, in place of a step of 32 ms
        ("pipeline", "even-stages", (1.2, 1.7)),  # 7 blocks on each stage in place of 12, less the bubble
    ],
)
def test_real_nccl_ranks_get_their_own_remedy(strategy, remedy, speedup, shared):
    report = syncscope.analyze(shared / "parallel" / strategy, workers=1)
    job, [first] = report.job, [each for each in report.job.findings if each.number == 1]
    assert ([each.strategy for each in job.parallelism], first.fix_kind) == ([strategy], remedy)
    assert speedup[0] < first.predicted_speedup < speedup[1]
    assert all(trace.verdict.summary.endswith(job.verdict.summary) for trace in report.traces)
    fixes = " ".join(each.fix for part in (job, *report.traces) for each in part.findings)
    assert bool(re.search("no_sync|comm_hook", fixes)) == (strategy == "ddp")


def nccl_job(program):
    return syncscope.analyze(RECORDINGS / "nccl" / program, workers=1).job


def test_a_peer_has_its_rank_in_the_job_and_rough_clocks_do_not_reorder_the_stages():
    first, second = nccl_job("pipeline-and-ddp").stages
    assert (first.ranks, second.ranks) == ([0, 1], [2, 3])
    assert second.compute_ms / first.compute_ms == pytest.approx(3, rel=0.25)  # Three blocks against one


def test_a_call_that_stalls_is_not_a_stages_work():
    """Each rank has four blocks. Two cudaMallocs of rank 0 take 356 ms."""
    first, second = nccl_job("pipeline-interleaved").stages
    assert first.host_ms == pytest.approx(second.host_ms, rel=0.2)
    assert first.host_ms < 15


def test_needless_exchanges_that_gain_more_than_the_syncs_are_the_verdict():
    job = nccl_job("zero2")
    assert only(job.findings, fix_kind="zero-stage-1").predicted_speedup > job.predicted_speedup > 1.2
    assert job.verdict.summary.startswith("ZeRO reduces the gradients after each of 2 accumulated passes: use stage 1")


def test_without_stacks_deepspeeds_own_syncs_are_not_advised_as_the_users():
    """The program has no sync of its own."""
    report = syncscope.analyze(RECORDINGS / "nccl/zero2", workers=1)
    assert "some may be yours" in " ".join(report.render().split())
    syncs = [each for each in report.job.findings if each.category == "host-sync"]
    assert len(syncs) == 4
    assert {(each.fix_owner, each.fix_kind) for each in syncs} == {("library", "probably-deepspeed")}


def test_what_else_a_ddp_job_exchanges_is_told_from_its_gradients():
    job = nccl_job("ddp-extras")
    waits = only(job.findings, rule="exposed-communication")
    # The other rank's remedy is for the gradients, and its price is not this one's.
    assert (waits.fix_kind, waits.predicted_speedup) == ("check-the-link", None)
    assert waits.evidence["bytes"] < 20_000
    mask = only(job.findings, rule="data-dependent-shape")
    assert (mask.fix_owner, mask.title) == ("library", "SyncBatchNorm drops the ranks with no input")
