"""The report on a job."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.joint import JointReplay, join_ranks
from syncscope.analysis.job.lockstep import Cycle
from syncscope.analysis.job.merging import Merged, merge_findings
from syncscope.analysis.job.stragglers import STRAGGLER_ID
from syncscope.analysis.prediction import rounded, to_ms
from syncscope.findings.job import Job, RankSummary
from syncscope.findings.report import WORTHWHILE, Notice, Verdict, by_gain
from syncscope.findings.units import counted, rank_list

_SYNCS_LIMIT = 1.12
_MOST_RANKS, _MOST_LISTED = 1 << 22, 4096


def assemble_job(digests: Sequence[Sequence[Digest]], warnings: list[Notice]) -> tuple[Job, JointReplay | None]:
    """The findings and the verdict are those of the last cycle with the most ranks; stragglers come from all."""
    cycles = [Cycle.of(each) for each in digests]
    main = max(reversed(cycles), key=lambda cycle: len(cycle.ranks))
    joint = _joined(main)
    merged = merge_findings(main, joint)
    ranks: list[RankSummary] = []
    for number, cycle in enumerate(cycles):
        ranks += _summaries(cycle, number, len(ranks))
    every_sync, reachable = merged.every_sync, merged.reachable
    job = Job(
        straggler_ranks=sorted({rank for cycle in cycles if cycle.lateness for rank in cycle.lateness.ranks}),
        verdict=_with_losses(_verdict(main, merged), main, warnings),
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
    )
    return job, joint


def _joined(cycle: Cycle) -> JointReplay | None:
    joint = join_ranks(cycle.ranks)
    if (
        joint
        and cycle.late
        and (punctual := join_ranks([rank for at, rank in enumerate(cycle.ranks) if at not in cycle.late]))
    ):
        return replace(joint, on_time=(STRAGGLER_ID, punctual))
    return joint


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


def _summaries(cycle: Cycle, number: int, first_trace: int) -> list[RankSummary]:
    clocks = [None if rank.offset_ns is None else rank.offset_ns + rank.digest.origin_ns for rank in cycle.ranks]
    reference = next((clock for clock in clocks if clock is not None), 0)
    return [
        RankSummary(
            rank=rank.digest.rank,
            cycle=number,
            trace=first_trace + at,
            clock_offset_ms=None if clock is None else to_ms(clock - reference),
            steps=steps,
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
    return Verdict(
        bound=verdict.bound, summary=f"{lost[0].upper()}{lost[1:]}{doubt}. Of what is there: {verdict.summary}"
    )


def _verdict(cycle: Cycle, merged: Merged) -> Verdict:
    straggler = next((each for each in merged.findings if each.id == STRAGGLER_ID), None)
    gain = straggler.predicted_speedup if straggler else None
    speedup = rounded(merged.reachable)[0] if merged.reachable else 1
    if speedup >= _SYNCS_LIMIT and speedup >= 0.9 * (gain or speedup):
        summary = f"A sync on one rank stalls them all: fix the syncs, and the job runs {speedup:.2f}x as fast."
        return Verdict(bound="sync", summary=summary)
    if cycle.lateness:
        outcome = f"the job runs {gain:.2f}x as fast" if gain else "the others stop waiting"
        return Verdict(bound="communication", summary=f"{cycle.lateness.problem}: remove that, and {outcome}.")
    verdicts = [rank.digest.report.verdict for rank in cycle.ranks]
    bound = Counter(verdict.bound for verdict in verdicts).most_common(1)[0][0]
    if bound == "communication" and cycle.has_meetings:
        share = (cycle.mean_ms("exposed_ms") + cycle.mean_ms("waiting_ms")) / cycle.mean_ms("duration_ms")
        summary = (
            f"The ranks wait for each other for {share:.0%} of the step, with no one always last: even out their work."
            if cycle.takes_turns
            else (
                f"Collectives stall these ranks for {share:.0%} of the step, and none of them is later than the "
                "others: exchange less, or less often."
            )
        )
        return Verdict(bound=bound, summary=summary)
    if bound == "sync" and merged.every_sync and (speedup >= WORTHWHILE or merged.every_sync.speedup < WORTHWHILE):
        summary = f"Syncs hold up the ranks; through the collectives, fixing them makes the job {speedup:.2f}x as fast."
        return Verdict(bound="sync" if speedup >= WORTHWHILE else "communication", summary=summary)
    return next(verdict for verdict in verdicts if verdict.bound == bound)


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
