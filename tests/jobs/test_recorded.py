"""Traces of real libraries.

`recordings` has rank 0 of some programs of benchmarks/parallel, recorded with `--untimed` over gloo on a CPU.
"""

import re
from pathlib import Path

import pytest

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
