"""Each finding that ranks share, in the words that all of them together allow."""

import dataclasses
from typing import Any

from msgspec.structs import replace

from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.lockstep import Cycle
from syncscope.analysis.job.stages import Pipeline
from syncscope.diagnosis.communication import ANY_LATE_RANK, LEAST_SHARE
from syncscope.diagnosis.finding_ids import Signature
from syncscope.findings.report import Finding
from syncscope.findings.units import ms
from syncscope.fixes.manual import devices
from syncscope.fixes.manual.parallel import pipeline
from syncscope.fixes.recipe import Fix
from syncscope.rules.parallel.exposed_communication import ExposedCommunication
from syncscope.rules.parallel.missed_overlap import MissedOverlap
from syncscope.rules.parallel.reduction_every_pass import ReductionEveryPass
from syncscope.rules.parallel.repeated_gathers import RepeatedGathers
from syncscope.rules.parallel.stage_waits import StageWaits
from syncscope.rules.parallel.tensor_exchanges import TensorExchanges

EXPOSED_ID = Signature(ExposedCommunication.name).stem
TRANSFERS_ID = Signature(StageWaits.name).stem
NEEDLESS = {ReductionEveryPass.name, RepeatedGathers.name}
_ON_TRANSFERS = {*NEEDLESS, MissedOverlap.name, TensorExchanges.name, ExposedCommunication.name}


@dataclasses.dataclass(frozen=True)
class Shared:
    """One finding on all the ranks that have it."""

    worst: Finding  # That of the rank where it blocks longest, whose words and counts the job's finding has
    ranks: list[int]
    harmless: bool
    headline: str | None
    has_one_fix: bool = True  # Where the ranks' remedies differ, their joint price is of none of them


def shared_findings(cycle: Cycle) -> dict[str, Shared]:
    members: dict[str, list[tuple[Digest, Finding]]] = {}
    for rank in cycle.ranks:
        for finding in rank.digest.report.findings:
            members.setdefault(finding.id, []).append((rank.digest, finding))
    shared = {}
    for key, found in members.items():
        digest, worst = max(found, key=lambda each: each[1].blocked_ms)
        harmless = all(finding.harmless for _, finding in found)
        has_one_fix = worst.category != "communication" or all(each.fix_kind == worst.fix_kind for _, each in found)
        own = Shared(worst, [each.rank for each, _ in found], harmless, digest.headlines.get(key), has_one_fix)
        if kept := _in_a_job(cycle, own):
            shared[key] = kept
    return shared


def _in_a_job(cycle: Cycle, shared: Shared) -> Shared | None:
    """None for what a finding of the job explains: a late rank's host work, and the others' wait for it."""
    worst = shared.worst
    if worst.rule == StageWaits.name:
        return _moving_activations(shared, cycle.pipeline) if cycle.pipeline else _lacking_stages(shared)
    if worst.rule in _ON_TRANSFERS and cycle.has_meetings:
        moving, waiting = cycle.in_collectives_ms
        lost = moving + (0 if cycle.findings else waiting)
        if lost < LEAST_SHARE * cycle.mean_ms("duration_ms") and not (lost > waiting and worst.predicted_speedup):
            return None
        if worst.id == EXPOSED_ID:
            return dataclasses.replace(shared, worst=replace(worst, **_on_communication(cycle, worst)))
        return shared
    # A late stage has no pace to compare with, so its own finding has the price.
    late = cycle.lateness.ranks if cycle.lateness and not cycle.pipeline else []
    return None if worst.category == "host-work" and set(shared.ranks) <= set(late) else shared


def _moving_activations(shared: Shared, stages: Pipeline) -> Shared | None:
    moving_ms = stages.heaviest.moving_ms
    if (share := moving_ms / stages.step_ms) < LEAST_SHARE:
        return None
    cause = f"The busiest stage spends {ms(moving_ms)} a step on moving data, and computes nothing in that time."
    words = {
        "title": "Moving activations between the stages is slow",
        "cause": cause,
        "evidence": {"moving_ms": moving_ms},
    }
    worst = replace(shared.worst, **words, **_fix_fields(pipeline.SMALLER_MESSAGES()))
    headline = (
        f"Moving data between the pipeline's stages takes {share:.0%} of the step: send less, or use a faster link"
    )
    return Shared(worst, shared.ranks, False, headline)


def _lacking_stages(shared: Shared) -> Shared:
    headline = (
        "The pipeline's stages wait for each other, but not all sends and receives could be paired: record every rank"
    )
    return Shared(replace(shared.worst, **_fix_fields(pipeline.RECORD_ALL_STAGES())), shared.ranks, False, headline)


def _fix_fields(fix: Fix) -> dict[str, Any]:
    return {"fix": fix.sentence, "fix_kind": fix.kind, "fix_parameters": {}, "gives_up": fix.recipe.gives_up}


def _on_communication(cycle: Cycle, finding: Finding) -> dict[str, Any]:
    """All ranks together show what one cannot: which part of it is waiting."""
    moving, waiting = cycle.in_collectives_ms
    split = (
        f" In an average rank's step, {ms(moving)} goes to moving data, and {ms(waiting)} to waiting for the last rank."
    )
    parts = {part: round(cycle.mean_ms(part), 4) for part in ("overlapped_ms", "exposed_ms", "waiting_ms")}
    words = {"cause": finding.cause.replace(ANY_LATE_RANK, split), "evidence": finding.evidence | parts}
    return words | (_fix_fields(devices.EVEN_OUT_RANKS()) if cycle.takes_turns else {})
