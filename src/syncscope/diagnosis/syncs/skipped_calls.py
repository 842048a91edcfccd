"""A fix can skip the whole call that a sync is in, such as a metric's `compute()`. The wait is then the least of it."""

import re
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from syncscope.catalogue.frames import calls_of
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Diagnosis
from syncscope.diagnosis.syncs.fix_owner import CatalogueFix
from syncscope.diagnosis.syncs.symptoms import syncs_of
from syncscope.findings.report import Frame
from syncscope.findings.units import ms
from syncscope.graph.arrays import pick
from syncscope.graph.loop.phases import LAYER_OR_LOSS
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.replay.costs import Estimate, Factors
from syncscope.trace import Ints, Kind, Role

_AROUND_CALLS = Factors(1, 1, 0.3)


def with_skipped_calls(context: Context, diagnoses: Sequence[Diagnosis]) -> list[Diagnosis]:
    found = list(diagnoses)
    patterns = [each.advice.fix.skips if isinstance(each.advice.fix, CatalogueFix) else "" for each in found]
    for pattern in set(patterns) - {""}:
        known = {_line(found[at]): found[at].advice for at, each in enumerate(patterns) if each == pattern}
        # The fix removes every sync in that call, whatever its kind.
        members = [
            at for at, each in enumerate(found) if _line(each) in known and _passes_through(each.place.stack, pattern)
        ]
        if not members:
            continue
        for at in members:
            found[at] = replace(found[at], advice=known[_line(found[at])])
        syncs = syncs_of([found[at] for at in members])
        calls = _calls(context, pattern) if context.graph.trace.frames else _between(context, syncs)
        time = context.host_ms(calls)
        # Each sync stands for the code since the one before it, and the last of a call for the rest of that too.
        starts, ends = context.graph.syncs.start[syncs], context.graph.syncs.end[syncs]
        call_end = pick(calls.end, np.searchsorted(calls.start, starts, side="right") - 1)
        ends = np.where(np.append(starts[1:], call_end[-1] + 1) > call_end, np.maximum(call_end, ends), ends)
        for at in members:
            own = np.isin(syncs, found[at].syncs)
            found[at] = _priced(context, found[at], calls & Spans.union(np.append(0, ends[:-1])[own], ends[own]), time)
        if not context.graph.trace.frames:
            found[members[0]] = _with_unseen_ends(context, found[members[0]], calls)
    return found


def _with_unseen_ends(context: Context, diagnosis: Diagnosis, calls: Spans) -> Diagnosis:
    """A call begins before its first sync and ends after its last. At best it is most of the metrics' other time."""
    phase = context.phases.spans["metrics"]
    if diagnosis.remedy is None or not len(phase & calls):
        return diagnosis
    return replace(diagnosis, remedy=replace(diagnosis.remedy, estimate=Estimate.of([(phase - calls, _AROUND_CALLS)])))


def _line(diagnosis: Diagnosis) -> tuple[str, int] | None:
    frame = diagnosis.place.location
    return (frame.file, frame.line) if frame else None


def _passes_through(stack: Sequence[Frame], pattern: str) -> bool:
    return any(call.fits(pattern) for call in calls_of(stack))


def _calls(context: Context, pattern: str) -> Spans:
    trace = context.graph.trace
    frames = {name: Frame(file=each.file, function=each.function, line=0) for name, each in trace.frames.items()}
    names = [name for name, frame in frames.items() if _passes_through([frame], pattern)]
    return context.graph.spans(np.flatnonzero(np.isin(trace.name, names) & (trace.kind == Kind.FRAME)))


def _between(context: Context, within: Ints) -> Spans:
    """Only the syncs have stacks. Two of them are in one call, unless the model or the loader runs between them."""
    graph, trace, operators = context.graph, context.graph.trace, context.graph.nesting.operators
    start, end = graph.syncs.start[within[:-1]], graph.syncs.end[within[1:]]
    others = np.append(
        operators[named(trace, LAYER_OR_LOSS.match, operators)], trace.with_role(Role.BACKWARD, Role.DATA_LOAD)
    )
    cuts = np.sort(np.append(trace.start[others], graph.steps.bounds))
    unbroken = np.searchsorted(cuts, start) == np.searchsorted(cuts, end)
    return Spans.union(start[unbroken], end[unbroken])


def _priced(context: Context, diagnosis: Diagnosis, skipped: Spans, host_ms: float) -> Diagnosis:
    if diagnosis.remedy is None or not host_ms:
        return diagnosis
    advice, remedy = diagnosis.advice, replace(diagnosis.remedy, skipped=skipped)
    cause = f"{advice.cause} The fix also saves the work around the waits, {ms(host_ms)} {context.each_step}."
    advice = replace(advice, cause=cause, evidence={**advice.evidence, "skipped_host_ms": host_ms})
    if host_ms < context.per_step_ms(context.graph.blocked):
        return replace(diagnosis, advice=advice, remedy=remedy)
    action = re.split(r"\.( |$)|, and ", advice.fix.sentence)[0]
    problem = f"{advice.title}, which takes the host {ms(host_ms)} {context.each_step}"
    advice = replace(advice, problem=problem, action=action[0].lower() + action[1:])
    return replace(diagnosis, advice=advice, remedy=remedy, limits="host", names_cause=True)
