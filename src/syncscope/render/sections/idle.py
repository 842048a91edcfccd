"""Why the GPU was idle. The causes add up to the idle time that the top of the report gives."""

from typing import NamedTuple

from syncscope.findings.report import TraceReport
from syncscope.findings.units import ms
from syncscope.render.sections.section import Bar, Section, usual_span, with_profiler

_ROWS = 6
_NOTABLE_SHARE = 0.05
_WORDS = {
    "sync": "after syncs",
    "launch-queue": "after the full launch queue",
    "input": "waiting for data",
    "host-work": "waiting for host work",
    "launch-latency": "between launch and start",
    "communication": "waiting for other ranks",
    "requests": "with no request to serve",
    "unknown": "for no visible reason",
}


class Idle(NamedTuple):
    cause: str
    words: str
    ms: float


def usual_idle(trace: TraceReport) -> list[Idle]:
    """Longest first."""
    if trace.gpu_idle_share is None or not trace.recorded_step_ms:
        return []
    steady = [step for step in trace.step_details if step.period_ms is not None] or trace.step_details
    numbers = {each.id: each.number for each in trace.findings if each.fix_owner != "library"}
    totals: dict[tuple[str, str], float] = {}
    for share in (share for step in steady for share in step.idle):
        words = f"after sync #{numbers[share.finding]}" if share.finding in numbers else _WORDS[share.cause]
        totals[share.cause, words] = totals.get((share.cause, words), 0) + share.ms
    idle_ms = trace.gpu_idle_share * trace.recorded_step_ms
    # Idle time has causes only while the host is in a step, and the GPU may work on long after that.
    scale = min(1 / max(len(steady), 1), idle_ms / (sum(totals.values()) or 1))
    times = {key: total * scale for key, total in totals.items()}
    unknown = "unknown", _WORDS["unknown"]
    times[unknown] = times.get(unknown, 0) + idle_ms - sum(times.values())
    return sorted((Idle(*key, time) for key, time in times.items()), key=lambda each: -each.ms)


def idle_causes(trace: TraceReport) -> Section:
    parts = usual_idle(trace)
    whole = sum(each.ms for each in parts)
    matters = trace.verdict.bound != "unknown" and (trace.gpu_idle_share or 0) > _NOTABLE_SHARE
    return Section(
        title="Why the GPU was idle",
        hint=f"{usual_span(trace)}, {with_profiler(trace)}.",
        columns=["Cause", "Idle", ""],
        rows=[
            (each.words, ms(each.ms), Bar(each.ms / whole, f"idle-{each.cause}"))
            for each in parts
            if each.ms > whole / 100 > 0
        ],
        brief=_ROWS * matters,
    )
