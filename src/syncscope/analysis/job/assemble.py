"""The report on a job."""

from collections.abc import Sequence

from msgspec.structs import replace

from syncscope.analysis.job.activity import on_one_clock
from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.joint import JointReplay
from syncscope.analysis.job.lockstep import Cycle
from syncscope.analysis.job.merging import merge_findings
from syncscope.analysis.job.stages import HEAVY_STAGE_ID
from syncscope.analysis.job.verdicts import judge_job, other_reports, rank_reports
from syncscope.analysis.prediction import rounded, to_ms
from syncscope.findings.job import Job, RankSummary
from syncscope.findings.parallel import Split, Strategy
from syncscope.findings.report import Finding, Notice, TraceReport, Verdict, by_gain
from syncscope.findings.units import counted, rank_list
from syncscope.graph.parallel.strategy import STRATEGIES

_MOST_RANKS, _MOST_LISTED = 1 << 22, 4096


def assemble_job(
    digests: Sequence[Sequence[Digest]], warnings: list[Notice]
) -> tuple[Job, JointReplay | None, list[TraceReport]]:
    """The findings and the verdict are those of the last cycle with the most ranks; stragglers come from all.

    The ranks' reports come back in their order, revised to agree with the job's.
    """
    cycles = [Cycle.of(each) for each in digests]
    main = max(reversed(cycles), key=lambda cycle: len(cycle.ranks))
    joint = main.joined()
    merged = merge_findings(main, joint)
    verdict, about = judge_job(main, merged)
    clock, activity = on_one_clock(main.ranks)
    ranks: list[RankSummary] = []
    reports: list[TraceReport] = []
    for number, cycle in enumerate(cycles):
        ranks += _summaries(cycle, number, len(ranks), activity if cycle is main else [""] * len(cycle.ranks))
        reports += rank_reports(main, verdict, about, merged.findings) if cycle is main else other_reports(cycle)
    every_sync, reachable = merged.every_sync, merged.reachable
    job = Job(
        straggler_ranks=_late_ranks(cycles, merged.findings),
        verdict=_with_losses(verdict, main, warnings),
        step_ms=to_ms(every_sync.step_ns * every_sync.speedup) if every_sync else None,
        fixed_step_ms=to_ms(every_sync.step_ns) if every_sync else None,
        predicted_speedup=rounded(every_sync)[0] if every_sync else None,
        reachable_step_ms=to_ms(reachable.step_ns) if reachable else None,
        reachable_speedup=rounded(reachable)[0] if reachable else None,
        ranks=ranks,
        findings=by_gain(merged.findings),
        items=merged.items,
        libraries=merged.libraries,
        warnings=[*warnings, *_doubts(main, joint), *_on_other_cycles(cycles, main)],
        parallelism=_splits(main),
        stages=main.pipeline.stages if main.pipeline else [],
        clock=clock,
    )
    return job, joint, reports


def _splits(cycle: Cycle) -> list[Split]:
    """Each as the lowest rank that has it shows it."""
    found: dict[Strategy, Split] = {}
    for rank in cycle.ranks:
        found = {split.strategy: split for split in rank.digest.report.parallelism} | found
    if cycle.pipeline:
        found["pipeline"] = replace(found["pipeline"], size=len(cycle.pipeline.stages))
    return [found[each] for each in STRATEGIES if each in found]


def _late_ranks(cycles: Sequence[Cycle], findings: Sequence[Finding]) -> list[int]:
    late = {rank for cycle in cycles if cycle.lateness for rank in cycle.lateness.ranks}
    return sorted(late.union(*(each.ranks for each in findings if each.id == HEAVY_STAGE_ID and not each.harmless)))


def _on_other_cycles(cycles: list[Cycle], main: Cycle) -> list[Notice]:
    if len(cycles) == 1:
        return []
    message = f"There are {len(cycles)} profiling cycles. Findings and predictions are of cycle {cycles.index(main)}."
    return [
        *(
            Notice(code="straggler-in-cycle", message=f"In cycle {number}: {cycle.lateness.cause}")
            for number, cycle in enumerate(cycles)
            if cycle is not main and cycle.lateness
        ),
        Notice(code="several-cycles", message=message),
    ]


def _summaries(cycle: Cycle, number: int, first_trace: int, activity: Sequence[str]) -> list[RankSummary]:
    clocks = [None if rank.offset_ns is None else rank.offset_ns + rank.digest.origin_ns for rank in cycle.ranks]
    reference = next((clock for clock in clocks if clock is not None), 0)
    return [
        RankSummary(
            rank=rank.digest.rank,
            cycle=number,
            trace=first_trace + at,
            clock_offset_ms=None if clock is None else to_ms(clock - reference),
            steps=steps,
            activity=activity[at],
        )
        for at, (rank, steps, clock) in enumerate(zip(cycle.ranks, cycle.steps, clocks, strict=True))
    ]


def _with_losses(verdict: Verdict, cycle: Cycle, warnings: Sequence[Notice]) -> Verdict:
    """A rank that is not there may be the late one, so that comes first."""
    reports = [rank.digest.report for rank in cycle.ranks]
    size, present = (
        max(max(each.world_size or 0, (each.rank or 0) + 1) for each in reports),
        {each.rank for each in reports},
    )
    missing = [rank for rank in range(size) if rank not in present] if size < _MOST_RANKS else []
    cut = [each.rank or 0 for each in reports if any(warning.code == "truncated" for warning in each.warnings)]
    unreadable = sum(warning.code == "unreadable-trace" for warning in warnings)
    losses = [
        missing
        and (
            f"rank {rank_list(missing[:_MOST_LISTED])}{' and more' * (len(missing) > _MOST_LISTED)} has no readable "
            "trace"
        ),
        not missing and unreadable and f"{counted(unreadable, 'file')} could not be read",
        cut and f"the file of rank {rank_list(cut)} is cut off",
    ]
    if not (lost := " and ".join(each for each in losses if isinstance(each, str))):
        return verdict
    doubt = "" if cycle.late else ", so a late rank cannot be ruled out"
    return replace(verdict, summary=f"{lost[0].upper()}{lost[1:]}{doubt}. For the remaining traces: {verdict.summary}")


def _doubts(cycle: Cycle, joint: JointReplay | None) -> list[Notice]:
    by_code: dict[str, list[tuple[int, Notice]]] = {}
    for rank in cycle.ranks:
        for warning in rank.digest.report.warnings:
            by_code.setdefault(warning.code, []).append((rank.digest.rank, warning))
    doubts = []
    for code, members in by_code.items():
        ranks = sorted({rank for rank, _ in members})
        prefix = "" if len(ranks) == len(cycle.ranks) else f"Rank {rank_list(ranks)}: "
        doubts.append(Notice(code=code, message=prefix + members[0][1].message))
    if len(cycle.ranks) > 1 and not cycle.has_meetings:
        message = "No collective could be matched across ranks, so the traces cannot tell whether one is late."
        doubts.append(Notice(code="no-collectives", message=message))
    if joint is None:
        doubts.append(
            Notice(
                code="no-job-replay", message="The ranks could not be replayed together, so the job has no predictions."
            )
        )
    return doubts
