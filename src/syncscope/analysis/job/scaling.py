"""Compares runs of one program at different world sizes."""

from collections.abc import Callable, Sequence
from statistics import fmean

from syncscope.analysis import read_digests
from syncscope.analysis.files import displayed
from syncscope.analysis.job.joint import join_ranks
from syncscope.analysis.job.launches import split_launches
from syncscope.analysis.job.lockstep import Cycle
from syncscope.errors import FileError, SyncscopeError
from syncscope.findings.answers import Scaling, ScalingRun
from syncscope.findings.units import ms
from syncscope.read import find_traces
from syncscope.trace import NS_PER_MS

_PARTS = {
    "compute_ms": "GPU work that did not shrink",
    "communication_ms": "moving data between ranks",
    "waiting_ms": "waiting for the last rank",
    "host_ms": "GPU idle time caused by the host",
}
_GOOD_EFFICIENCY = 0.85


def compare_scaling(
    paths: Sequence[str],
    per_rank_batch: bool,
    progress: Callable[[float], None] | None,
    workers: int | None,
    scheduler: str | None,
) -> Scaling:
    warnings: list[str] = []
    runs = sorted(
        (_run(path, warnings, progress, workers, scheduler) for path in paths), key=lambda run: run.world_size
    )
    base, largest = runs[0], runs[-1]
    if base.world_size == largest.world_size:
        raise SyncscopeError(f"every run has a world size of {base.world_size}; to compare those, use `syncscope diff`")
    for run in runs:
        growth = run.world_size / base.world_size
        run.speedup = round(base.step_ms / run.step_ms * (growth if per_rank_batch else 1), 4)
        run.efficiency = round(run.speedup / growth, 4)

    growth = largest.world_size / base.world_size
    summary = (
        f"{largest.world_size} ranks give {largest.speedup:.2f}x the throughput of {base.world_size}, which is "
        f"{largest.efficiency:.0%} of ideal"
    )
    if largest.efficiency < _GOOD_EFFICIENCY:
        added = {
            part: getattr(largest, part) - getattr(base, part) / (1 if per_rank_batch else growth) for part in _PARTS
        }
        chief = max(added, key=added.__getitem__)
        summary += f": of the {ms(sum(added.values()))} a step over the ideal, {ms(added[chief])} is {_PARTS[chief]}"
    if not per_rank_batch and largest.compute_ms > 0.9 * base.compute_ms:
        warnings.append("A rank's GPU work did not shrink. If each rank kept its batch size, pass --per-rank-batch.")
    return Scaling(per_rank_batch=per_rank_batch, summary=f"{summary}.", runs=runs, warnings=warnings)


def _run(
    path: str, warnings: list[str], progress: Callable[[float], None] | None, workers: int | None, scheduler: str | None
) -> ScalingRun:
    digests, unreadable = read_digests(find_traces([path]), progress, workers, scheduler)
    launch = max(reversed(split_launches(digests)), key=lambda each: len(each.ranks))
    cycles, doubts = launch.cycles, launch.warnings
    warnings += [f"{displayed(path)}: {notice.message}" for notice in (*unreadable, *doubts)]
    ranks = max(reversed(cycles), key=len)
    cycle = Cycle.of(ranks)
    joint = join_ranks(cycle.ranks)
    if joint is None:
        raise FileError(path, f"its step time is unknown. {ranks[0].report.verdict.summary}")
    step = float(joint.steps_ns([()])[0]) / NS_PER_MS
    parts = [
        fmean(rank.compute_ns for rank in ranks) / NS_PER_MS,
        cycle.mean_ms("exposed_ms"),
        cycle.mean_ms("waiting_ms"),
    ]
    # The profiler's time is gone from the step, and was mostly the host's.
    compute, communication, waiting = (part * min(step / sum(parts), 1) for part in parts)
    return ScalingRun(
        path=displayed(path),
        world_size=max(len(ranks), *(rank.report.world_size or 0 for rank in ranks)),
        step_ms=round(step, 6),
        speedup=1,
        efficiency=1,
        compute_ms=round(compute, 6),
        communication_ms=round(communication, 6),
        waiting_ms=round(waiting, 6),
        host_ms=round(max(step - compute - communication - waiting, 0), 6),
    )
