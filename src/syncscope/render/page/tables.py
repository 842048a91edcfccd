"""The tables under the timeline. A table with no rows is left out."""

from collections.abc import Iterable, Iterator, Sequence

from syncscope.findings.report import NamedTime, TraceReport
from syncscope.findings.units import counted, ms, size
from syncscope.render.page.words import Json, badge
from syncscope.render.plain import speedup_text

_TOP_ROWS = 10
_DIRECTIONS = {"to-device": "To the GPU", "to-host": "To the host", "on-device": "Within a GPU", "peer": "GPU to GPU"}


def table(title: str, hint: str, columns: Sequence[str], rows: Iterable[Sequence[object]], names: int = 1) -> Json:
    """The first `names` columns are text, and the others figures or bars. A table of few columns is half as wide."""
    return {
        "title": title,
        "hint": hint,
        "columns": columns,
        "names": names,
        "rows": list(rows),
        "wide": len(columns) > 5,
    }


def bar(share: float, colour: str) -> Json:
    return {"share": share, "colour": colour}


def trace_tables(trace: TraceReport) -> list[Json]:
    tables = [
        _step_kinds(trace),
        *top_tables(trace),
        _transfers(trace),
        _regions(trace),
        *_devices(trace),
        _basis(trace),
    ]
    return [each for each in tables if each["rows"]]


def top_tables(trace: TraceReport) -> list[Json]:
    def top(title: str, hint: str, times: Sequence[NamedTime], colour: str) -> Json:
        rows = (
            (each.name, f"{each.count:,}", ms(each.ms), bar(each.ms / (times[0].ms or 1), colour))
            for each in times[:_TOP_ROWS]
        )
        return table(title, hint, ["Name", "Calls", "Time", ""], rows)

    tables = [
        top("Top operators", "By their own time on the host, over the trace.", trace.top_operators, "queue"),
        top("Top kernels", "By time on the GPU, over the trace.", trace.top_kernels, "kernel"),
    ]
    return [each for each in tables if each["rows"]]


def _step_kinds(trace: TraceReport) -> Json:
    rows = (
        (
            kind.name.capitalize(),
            badge(kind.verdict.bound)["text"],
            f"{len(kind.steps):,}",
            f"{kind.time_share:.0%}",
            "" if kind.step_ms is None else ms(kind.step_ms),
            speedup_text(kind.reachable_speedup),
        )
        for kind in trace.step_kinds
    )
    hint = "Each as if it were the whole loop. The report is about the first."
    return table(
        "Kinds of step", hint, ["Kind", "Verdict", "Steps", "Of the time", "Step", "With syncs fixed"], rows, 2
    )


def _transfers(trace: TraceReport) -> Json:
    rows = (
        (
            _DIRECTIONS[each.direction] + (f", in {each.scope}" if each.scope else ""),
            ("" if each.memory == "unknown" else f"{each.memory}, ")
            + ("blocking" if each.blocking else "asynchronous"),
            f"{each.count:,}",
            size(each.bytes),
            *map(ms, (each.host_ms, each.waiting_ms, each.copy_ms)),
            "" if each.gb_per_s is None else f"{each.gb_per_s:.1f}",
        )
        for each in trace.transfers
    )
    hint = (
        "Totals over the trace. A blocking copy first waits for earlier GPU work, and a timer charges that to the copy."
    )
    columns = ["Direction", "Kind", "Copies", "Size", "Host time", "Of it waiting", "Copy time", "GB/s"]
    return table("Transfers", hint, columns, rows, 2)


def _regions(trace: TraceReport) -> Json:
    rows = (
        (each.name, f"{each.count:,}", *map(ms, (each.host_ms, each.blocked_ms, each.gpu_ms))) for each in trace.regions
    )
    hint = "What a timer around each reads, and the GPU time that it caused, over the trace."
    return table("Labelled regions", hint, ["Label", "Calls", "Host", "Blocked", "GPU"], rows)


def _devices(trace: TraceReport) -> Iterator[Json]:
    if len(trace.devices) > 1:
        use = (
            (
                f"{each.index} {each.name or ''}",
                ms(each.busy_ms),
                ms(each.idle_ms),
                size(each.peak_memory_bytes) if each.peak_memory_bytes else "",
            )
            for each in trace.devices
        )
        yield table("GPUs", "Totals over the trace.", ["GPU", "Busy", "Idle", "Peak memory"], use)
        routes = (
            (f"{each.source} → {each.destination}", f"{each.count:,}", size(each.bytes)) for each in trace.traffic
        )
        yield table("Bytes copied", "Totals over the trace.", ["Route", "Copies", "Size"], routes)


def _basis(trace: TraceReport) -> Json:
    rows = [("GPU", ", ".join(sorted({each.name for each in trace.devices if each.name})))]
    if trace.step_source != "none":
        found = " (found by repetition)" if trace.step_source == "repetition" else ""
        rows.append(("Recorded", counted(trace.steps, "step") + found))
    if doubts := trace.doubts:
        if trace.step_source != "none":
            rows.append(("Replayed", f"{doubts.steps_replayed:,} of the {doubts.steps_seen:,} after warm-up"))
            rows.append(("Spread between steps", f"{doubts.step_spread:.0%}"))
        rows.append(("Removed as the profiler's overhead", f"{doubts.overhead_share:.0%}"))
        rows.append(("Guessed waits between streams", f"{doubts.guessed_edges:,}"))
        if doubts.timing_disagreement is not None:
            rows.append(("Replay against the recorder's timing", f"{doubts.timing_disagreement:+.0%}"))
    return table("What this report rests on", "", ["", ""], (row for row in rows if row[1]))
