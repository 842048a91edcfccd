"""The tables that back a report. A short report has a table only where it has something to say."""

from collections.abc import Iterable, Sequence

from syncscope.findings.report import NamedTime, TraceReport, Transfer
from syncscope.findings.units import counted, ms, size
from syncscope.render.plain import shortened, speedup_text
from syncscope.render.sections.section import Bar, Section, has_steps, with_profiler

_ROWS, _TOP_ROWS = 6, 10
_NOTABLE_SHARE = 0.05
_SMALL_COPY_BYTES = 64
_DIRECTIONS = {"to-device": "To the GPU", "to-host": "To the host", "on-device": "Within a GPU", "peer": "GPU to GPU"}


def step_kinds(trace: TraceReport) -> Section:
    return Section(
        title="Kinds of step",
        hint="Times are without the profiler. The rest of the report is about the first kind.",
        columns=["Kind", "Steps", "Of the time", "Step", "Limited by", "With syncs fixed"],
        rows=[
            (
                kind.name,
                f"{len(kind.steps):,}",
                f"{kind.time_share:.0%}",
                "" if kind.step_ms is None else ms(kind.step_ms),
                kind.verdict.bound,
                speedup_text(kind.reachable_speedup),
            )
            for kind in trace.step_kinds
        ],
        text_columns=(0, 4),
    )


def regions(trace: TraceReport) -> Section:
    return Section(
        title="Regions",
        hint=f"For one call of each, {with_profiler(trace)}.",
        columns=["Label", "Calls", "Host time", "Of that, blocked", "GPU time launched"],
        rows=[
            (each.name, f"{each.count:,}", *_each(each.count, each.host_ms, each.blocked_ms, each.gpu_ms))
            for each in trace.regions
        ],
        long_names=True,
        # A short region that blocks is what a timer gets wrong, so it shows sooner.
        brief=_notable(trace, (max(each.host_ms, each.gpu_ms, 5 * each.blocked_ms) for each in trace.regions)),
    )


def transfers(trace: TraceReport) -> Section:
    weights = (
        max(each.host_ms * each.blocking, each.copy_ms) * (each.bytes > _SMALL_COPY_BYTES * each.count)
        for each in trace.transfers
    )
    return Section(
        title="Transfers",
        hint="For one copy of each, with the profiler on. A blocking copy first waits for earlier GPU work.",
        columns=["Kind", "Copies", "Size", "Waiting", "Staging", "Copy", "GB/s"],
        rows=[
            (
                _copy_label(each),
                f"{each.count:,}",
                size(each.bytes / each.count),
                *_each(each.count, each.waiting_ms, each.staging_ms, each.copy_ms),
                "" if each.gb_per_s is None else f"{each.gb_per_s:.1f}",
            )
            for each in trace.transfers
        ],
        brief=_notable(trace, weights),
    )


def _each(count: int, *totals: float) -> list[str]:
    return [ms(total / count) for total in totals]


def _notable(trace: TraceReport, times_ms: Iterable[float]) -> list[int]:
    least = _NOTABLE_SHARE * sum(max(step.duration_ms, step.period_ms or 0) for step in trace.step_details)
    return [at for at, time in enumerate(times_ms) if time > least][:_ROWS]


def _copy_label(transfer: Transfer) -> str:
    parts = [
        _DIRECTIONS[transfer.direction],
        transfer.memory if transfer.memory != "unknown" else "",
        "blocking" if transfer.blocking else "asynchronous",
        transfer.scope and f"in {shortened(transfer.scope, 40)}",
    ]
    return ", ".join(filter(None, parts))


def _has_several_gpus(trace: TraceReport) -> bool:
    return len(trace.devices) > 1 or any(each.direction == "peer" for each in trace.transfers)


def devices(trace: TraceReport) -> Section | None:
    has_memory = any(each.peak_memory_bytes for each in trace.devices)
    if not (_has_several_gpus(trace) or has_memory):
        return None
    return Section(
        title="Devices",
        hint="Over the whole trace, with the profiler on.",
        columns=["GPU", "Busy", "Idle", *(["Peak memory"] if has_memory else [])],
        rows=[
            (
                f"gpu{each.index}",
                ms(each.busy_ms),
                ms(each.idle_ms),
                *([size(each.peak_memory_bytes) if each.peak_memory_bytes else ""] if has_memory else []),
            )
            for each in trace.devices
        ],
        brief=None if _has_several_gpus(trace) else 0,
    )


def traffic(trace: TraceReport) -> Section | None:
    if not (_has_several_gpus(trace) and any(each.bytes for each in trace.traffic)):
        return None
    return Section(
        title="Bytes copied",
        hint="Over the whole trace, largest first.",
        columns=["Route", "Copies", "Size"],
        rows=[
            (f"{each.source} → {each.destination}", f"{each.count:,}", size(each.bytes))
            for each in sorted(trace.traffic, key=lambda each: -each.bytes)
        ],
        brief=_ROWS,
    )


def top_kernels(trace: TraceReport) -> Section:
    hint = "By time on the GPU, over the whole trace."
    return _top("Top kernels", hint, trace.top_kernels, "kernel", 3 * (trace.verdict.bound == "gpu"))


def top_operators(trace: TraceReport) -> Section:
    hint = "By their own time on the host, over the whole trace, with the profiler on."
    return _top("Top operators", hint, trace.top_operators, "queue", _ROWS * (trace.verdict.bound == "unknown"))


def _top(title: str, hint: str, times: Sequence[NamedTime], colour: str, brief: int) -> Section:
    rows = [
        (each.name, f"{each.count:,}", ms(each.ms), Bar(each.ms / (times[0].ms or 1), colour))
        for each in times[:_TOP_ROWS]
    ]
    return Section(
        title=title, hint=hint, columns=["Name", "Calls", "Time", ""], rows=rows, long_names=True, brief=brief
    )


def steps_text(trace: TraceReport) -> str:
    found = " (found by repetition)" if trace.step_source == "repetition" else ""
    return counted(trace.steps, "step") + found if has_steps(trace) else "no steps"


def gpu_names(trace: TraceReport) -> list[str]:
    return sorted({each.name for each in trace.devices if each.name})


def basis(trace: TraceReport) -> Section:
    facts = [("GPU", ", ".join(gpu_names(trace))), ("Recorded", steps_text(trace) if has_steps(trace) else "")]
    if doubts := trace.doubts:
        if has_steps(trace):
            facts.append(("Replayed", f"{doubts.steps_replayed:,} of the {doubts.steps_seen:,} after warm-up"))
            facts.append(("Spread between steps", f"{doubts.step_spread:.0%}"))
        facts.append(("Removed as the profiler's overhead", f"{doubts.overhead_share:.0%}"))
        facts.append(("Guessed waits between streams", f"{doubts.guessed_edges:,}"))
        if doubts.timing_disagreement is not None:
            facts.append(("Replay against the recorder's timing", f"{doubts.timing_disagreement:+.0%}"))
    return Section(title="How this report was made", facts=[fact for fact in facts if fact[1]], brief=0)
