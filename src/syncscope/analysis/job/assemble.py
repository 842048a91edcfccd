"""The report on a job."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from msgspec.structs import replace

from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.joint import JointReplay, join_ranks
from syncscope.analysis.job.matching import Matched, match_collectives
from syncscope.analysis.job.stragglers import find_stragglers, steady_steps, straggler_finding
from syncscope.analysis.prediction import rounded, to_ms
from syncscope.analysis.reporting import by_gain
from syncscope.findings.job import Job, RankStep, RankSummary
from syncscope.findings.report import HOST_SYNC, WORTHWHILE, Finding, Notice, Verdict
from syncscope.findings.units import ms, rank_list
from syncscope.rules.exposed_communication import LEAST_SHARE, ExposedCommunication

_MOST_PRICED = 40
_SYNCS_LIMIT = 1.12


@dataclass(frozen=True)
class Cycle:
    ranks: list[Matched]
    steps: list[list[RankStep]]
    late: list[int]  # Positions in `ranks`

    @classmethod
    def of(cls, digests: Sequence[Digest]) -> "Cycle":
        ranks = match_collectives(digests)
        steps = [rank.steps for rank in ranks]
        return cls(ranks, steps, find_stragglers(ranks, steps))

    @property
    def has_meetings(self) -> bool:
        return any((rank.meeting >= 0).any() for rank in self.ranks)

    @property
    def takes_turns(self) -> bool:
        """Communication is mostly waiting, but not for any one rank."""
        return not self.late and self.mean_ms("waiting_ms") > self.mean_ms("exposed_ms")

    def mean_ms(self, part: str) -> float:
        """Over all ranks' steady steps."""
        pairs = zip(self.ranks, self.steps, strict=True)
        return fmean(getattr(step, part) for rank, steps in pairs for step in steady_steps(rank.digest, steps).values())


def assemble_job(digests: Sequence[Sequence[Digest]], warnings: list[Notice]) -> tuple[Job, JointReplay | None]:
    """The findings and the verdict are those of the last cycle with the most ranks; stragglers come from all."""
    cycles = [Cycle.of(each) for each in digests]
    main = max(reversed(cycles), key=lambda cycle: len(cycle.ranks))
    joint = join_ranks(main.ranks)
    findings = _merged(main)
    job = Job(
        straggler_ranks=[], verdict=main.ranks[0].digest.report.verdict, warnings=[*warnings, *_doubts(main, joint)]
    )
    if joint is not None:
        _price(job, findings, joint)

    for number, cycle in enumerate(cycles):
        job.ranks += _summaries(cycle, number, len(job.ranks))
        if not cycle.late:
            continue
        finding = straggler_finding(cycle.ranks, cycle.steps, cycle.late)
        job.straggler_ranks = sorted({*job.straggler_ranks, *finding.ranks})
        if cycle is not main:
            job.warnings.append(Notice(code="straggler-in-cycle", message=f"In cycle {number}: {finding.cause}"))
            continue
        punctual = join_ranks([rank for at, rank in enumerate(cycle.ranks) if at not in cycle.late])
        if joint and punctual:
            joint = dataclasses.replace(joint, on_time=(finding.id, punctual))
            finding.predicted_speedup, finding.speedup_range = rounded(joint.gains([[finding.id]])[0])
        # The late rank's own host work is this same finding.
        findings = [
            finding,
            *(each for each in findings if each.category != "host-work" or not set(each.ranks) <= set(finding.ranks)),
        ]
    job.findings = by_gain(findings)
    job.verdict = _verdict(job, main)
    if len(cycles) > 1:
        message = (
            f"There are {len(cycles)} profiling cycles. Findings and predictions are of cycle {cycles.index(main)}."
        )
        job.warnings.append(Notice(code="several-cycles", message=message))
    return job, joint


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


def _merged(cycle: Cycle) -> list[Finding]:
    """Each finding has the words and counts of the rank where it blocks longest."""
    shared: dict[str, list[tuple[int, Finding]]] = {}
    for rank in cycle.ranks:
        for finding in rank.digest.report.findings:
            shared.setdefault(finding.id, []).append((rank.digest.rank, finding))
    merged = []
    for members in shared.values():
        worst = max((finding for _, finding in members), key=lambda finding: finding.blocked_ms)
        harmless = all(finding.harmless for _, finding in members)
        finding = replace(
            worst, ranks=[rank for rank, _ in members], predicted_speedup=None, speedup_range=None, harmless=harmless
        )
        if finding.rule != ExposedCommunication.name or not cycle.has_meetings or _split_communication(finding, cycle):
            merged.append(finding)
    return merged


def _split_communication(finding: Finding, cycle: Cycle) -> bool:
    """Rewrites one rank's view with what all show. False if only the straggler's part was worth a finding."""
    parts = {part: cycle.mean_ms(part) for part in ("overlapped_ms", "exposed_ms", "waiting_ms")}
    finding.evidence = {part: round(time, 4) for part, time in parts.items()}
    finding.cause = (
        f"In an average rank's step, {ms(parts['exposed_ms'])} goes to moving data with nothing to compute beside it, "
        f"and {ms(parts['waiting_ms'])} to waiting for the last rank. Another {ms(parts['overlapped_ms'])} is hidden "
        "behind compute."
    )
    if cycle.takes_turns:
        finding.fix = (
            "Sending less will not help: the ranks arrive at different times. Even out their work, and look for "
            "stalls that come and go (garbage collection, data loading). Record several steps, to see if one rank is "
            "always last."
        )
    lost = parts["exposed_ms"] + (0 if cycle.late else parts["waiting_ms"])
    return lost >= LEAST_SHARE * cycle.mean_ms("duration_ms")


def _price(job: Job, findings: list[Finding], joint: JointReplay) -> None:
    priced = sorted((each for each in findings if each.id in joint.fixes), key=lambda each: -each.blocked_ms)
    del priced[_MOST_PRICED:]
    syncs = [each.id for each in findings if each.category == HOST_SYNC]
    every_sync, *alone = joint.gains([syncs, *([each.id] for each in priced)])
    job.step_ms, job.fixed_step_ms = to_ms(every_sync.step_ns * every_sync.speedup), to_ms(every_sync.step_ns)
    job.predicted_speedup = rounded(every_sync)[0]
    for finding, gain in zip(priced, alone, strict=True):
        finding.predicted_speedup, finding.speedup_range = rounded(gain)
        together = every_sync if finding.category == HOST_SYNC else gain
        finding.harmless = gain.speedup < WORTHWHILE and (finding.harmless or together.speedup < WORTHWHILE)


def _verdict(job: Job, cycle: Cycle) -> Verdict:
    straggler = next((each for each in job.findings if each.rule == "straggler"), None)
    speedup = job.predicted_speedup or 1
    if speedup >= _SYNCS_LIMIT and (straggler is None or speedup >= 0.9 * (straggler.predicted_speedup or speedup)):
        summary = f"A sync on one rank stalls them all: fix the syncs, and the job runs {speedup:.2f}x as fast."
        return Verdict(bound="sync", summary=summary)
    if straggler:
        gain = straggler.predicted_speedup
        outcome = f"the job runs {gain:.2f}x as fast" if gain else "the others stop waiting"
        summary = f"{straggler.cause.partition(' a step')[0]} a step: remove that, and {outcome}."
        return Verdict(bound="communication", summary=summary)
    verdicts = [rank.digest.report.verdict for rank in cycle.ranks]
    bound = Counter(verdict.bound for verdict in verdicts).most_common(1)[0][0]
    if bound == "communication" and cycle.has_meetings:
        share = (cycle.mean_ms("exposed_ms") + cycle.mean_ms("waiting_ms")) / cycle.mean_ms("duration_ms")
        summary = (
            f"The ranks wait for each other for {share:.0%} of the step, with no one always last: even out their work."
            if cycle.takes_turns
            else (
                f"None of these ranks is late, but moving data stalls them for {share:.0%} of the step: exchange "
                "less, or less often."
            )
        )
        return Verdict(bound=bound, summary=summary)
    if bound == "sync" and job.predicted_speedup is not None:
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
