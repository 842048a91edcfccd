"""Runs every comparison on every rank, and draws the verdict."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from syncscope.findings.bench import Agreement, Compared, Difference, Envelope, Sameness
from syncscope.timing.agreement import words
from syncscope.timing.agreement.calls import check_calls, check_losses, output_drift, with_feedback
from syncscope.timing.agreement.envelope import FACTOR, LASTING, Drift, distance
from syncscope.timing.agreement.evidence import Check, Evidence
from syncscope.timing.agreement.facts import check_facts
from syncscope.timing.agreement.files import check_files
from syncscope.timing.agreement.printed import check_lines, printed_lines
from syncscope.timing.agreement.record import Record
from syncscope.timing.agreement.variation import Variation, differ_in_precision, variation_for
from syncscope.timing.agreement.weights import check_gradients, check_weights, start_apart, weight_drift

Ranks = Mapping[int, Record]

_UNSEEDED = 0.1
_ROUNDINGS = 16  # That a few layers may add up
# Of several differences in one step, the earlier in this list is nearer to the cause.
_CAUSES_FIRST = (
    "optimizer settings", "training modes", "module settings", "updated parameters", "batches", "outputs", "losses",
    "gradients", "parameters", "buffers", "evaluation outputs", "printed numbers", "saved files", "length of the run",
    "rate schedules",
)  # fmt: skip


@dataclass(frozen=True)
class Runs:
    original: Ranks
    edited: Sequence[Ranks]
    disturbed: Sequence[Ranks] = ()  # More runs of the original, as `variation` has it
    undisturbed: Sequence[Ranks] = ()
    variation: Variation | None = None


def judge(runs: Runs) -> Agreement:
    checks = [
        (rank, check)
        for edited in runs.edited
        for rank in runs.original.keys() & edited.keys()
        for check in _checks(_evidence(runs, edited, rank), runs.variation)
    ]
    if not any(check.group in ("losses", "outputs", "parameters") for _, check in checks):
        return Agreement(status="unknown", message="No loss, parameter or output of a model was seen in both.")
    variation = runs.variation
    envelope: Envelope = "reruns" if variation is None else "seeds" if variation.is_reseeded else "rounding"
    groups = [group for group in _CAUSES_FIRST if any(check.group == group for _, check in checks)]
    compared = [_compared(group, [check for _, check in checks if check.group == group], envelope) for group in groups]
    status = max((each.status for each in compared), key=get_args(Sameness).index)

    doubt, first = _doubt(runs), None
    if status in ("different", "unknown"):
        wanted = "outside" if status == "different" else "no envelope"
        rank, check = min(
            (each for each in checks if each[1].status == wanted),
            key=lambda each: (each[1].step, _CAUSES_FIRST.index(each[1].group), each[0]),
        )
        what, before, after = check.mismatch or ("", "", "")
        first = Difference(what=what, step=check.step, before=before, after=after)
        first.rank = rank if len(runs.original) > 1 else None
        message = words.of_difference(first, check, envelope)
    elif doubt and status != "identical":
        status, message = "unknown", doubt
    elif any(each.keys() != runs.original.keys() for each in runs.edited if each):
        status, message = "unknown", "The versions have other numbers of ranks, so their ranks do not compare."
    else:
        message = words.of_agreement(status, envelope, compared, variation)
    covered, not_seen = words.coverage(runs.original[min(runs.original)], compared, len(runs.original))
    return Agreement(
        status=status,
        message=message,
        compared=compared,
        envelope=envelope,
        runs_vary=any(variation_for([pair]) for pair in _reruns(runs, runs.undisturbed)),
        first_difference=first,
        covered=covered,
        not_seen=not_seen,
    )


def sameness(check: Check, envelope: Envelope) -> Sameness:
    if check.status == "inside":
        is_usual = envelope == "seeds" or check.distance <= FACTOR * (check.variation or 0)
        return "within-variation" if is_usual else "rounding"
    return "identical" if check.status == "identical" else "different" if check.status == "outside" else "unknown"


def _evidence(runs: Runs, ranks: Ranks, rank: int) -> Evidence:
    original, edited, variation = runs.original[rank], ranks[rank], runs.variation
    disturbed = [each[rank] for each in runs.disturbed if rank in each]
    undisturbed = [each[rank] for each in runs.undisturbed if rank in each]
    # An undisturbed run alone would make every rounding look like a difference.
    others = disturbed + undisturbed if disturbed or variation is None else []
    drift = Drift(variation.start, variation.size, variation.is_reseeded) if variation else Drift()
    evidence = Evidence(original, edited, others, undisturbed, drift, _shortened_alike_until(original, edited))
    if ranks is not runs.edited[0] and not (variation and variation.start == 1):
        # Atomic additions may change the last bits in this run before they did in the first, and before any run was
        # disturbed. It then only has to set out with no more than rounding.
        own = variation_for([(original, edited)])
        if own and own.start < (variation.start if variation else math.inf):
            evidence = replace(evidence, until=own.start + LASTING, floor=_ROUNDINGS * own.size)
    return with_feedback(evidence)


def _shortened_alike_until(original: Record, edited: Record) -> float:
    """Loaders with other batch sizes lose other samples."""
    old, new = ([(step, length) for step, _, length in each.events["shortened"]] for each in (original, edited))
    unlike = (one[0] for one, other in zip(old, new, strict=False) if one[1] != other[1])
    return next(unlike, math.inf) - 1


def _checks(evidence: Evidence, variation: Variation | None) -> Iterator[Check]:
    yield from check_facts(evidence)
    yield from check_losses(evidence)
    yield from (gradients := list(check_gradients(evidence)))
    yield from check_calls(evidence, not any(each.status == "outside" and each.step <= 1 for each in gradients))
    yield from check_weights(evidence)
    outputs = output_drift(evidence)
    if variation and differ_in_precision(evidence.original, evidence.edited):  # Timed steps are not disturbed.
        outputs = {step: max(share, variation.size) for step, share in outputs.items()}
    weights = weight_drift(evidence)
    kept = replace(evidence, drift=replace(evidence.drift, start=0))
    yield from check_lines(kept, "printed numbers", "a printed line", printed_lines, outputs or weights)
    yield from check_files(kept, outputs or weights, weights)
    yield from _check_schedules(evidence.original, evidence.edited)


def _check_schedules(original: Record, edited: Record) -> Iterator[Check]:
    """The order in which the schedulers were found means nothing."""
    old, new = ([value for _, _, value in each.events["schedule"]] for each in (original, edited))
    if not old or len(old) != len(new):
        return
    counts = sorted(set.intersection(*map(set, old + new)), key=int)
    for count in counts:
        before, after = (sorted(rate for each in side for rate in each[count]) for side in (old, new))
        peak = max(map(abs, before))
        for one, other in zip(before, after, strict=True):
            if abs(one - other) > 1e-3 * peak + 1e-12:
                mismatch = "the rate that the scheduler would set", f"{one:.7g}", f"{other:.7g}"
                yield Check("rate schedules", "outside", int(count), int(count), mismatch, math.inf)
                return
    if counts:
        yield Check("rate schedules", "identical", int(counts[-1]))


def _compared(group: str, checks: list[Check], envelope: Envelope) -> Compared:
    def badness(check: Check) -> tuple[int, float]:
        return get_args(Sameness).index(sameness(check, envelope)), check.distance / (check.allowed or 1)

    worst = max(checks, key=badness)
    return Compared(
        name=group,
        status=sameness(worst, envelope),
        steps=max(each.last_step for each in checks),
        difference=worst.distance if math.isfinite(worst.distance) else None,
        variation=worst.variation if worst.variation is None else min(worst.variation, 2),
        rounding=min(worst.allowed, 1e9),
    )


def _reruns(runs: Runs, of_original: Sequence[Ranks]) -> Iterator[tuple[Record, Record]]:
    """Each rank of a version's first run, with the same rank of another run."""
    pairs = [(runs.original, each) for each in of_original] + [(runs.edited[0], each) for each in runs.edited[1:]]
    return ((first[rank], other[rank]) for first, other in pairs for rank in first.keys() & other.keys())


def _doubt(runs: Runs) -> str | None:
    """If a version does not repeat itself, the envelope would hide any change."""
    is_reseeded = runs.variation and runs.variation.is_reseeded
    for first, other in _reruns(runs, [*runs.undisturbed, *(() if is_reseeded else runs.disturbed)]):
        if start_apart(first, other):
            return "Each run starts from other parameters, which would hide a change. Give the program a fixed seed."
        if _first_batches_differ(first, other):
            return "Each run gets other batches, which would hide a change. Give the program's data a fixed seed."
    return None


def _first_batches_differ(original: Record, other: Record) -> bool:
    series = next((series for series, steps in original.calls.items() if series[0] != "output" and 1 in steps), None)
    if series is None or 1 not in other.calls.get(series, {}):
        return False
    old, new = original.calls[series][1].sketch, other.calls[series][1].sketch
    return old is not None and new is not None and distance(old[3:], new[3:]) > _UNSEEDED * math.hypot(*old[3:])
