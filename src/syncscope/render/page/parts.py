"""Which phases, modules, functions and kernels a step's time and memory go to."""

from collections.abc import Sequence

from syncscope.findings.breakdown import MemoryCurve, Part
from syncscope.findings.report import TraceReport
from syncscope.findings.units import ms, size
from syncscope.render.page.tables import bar, table
from syncscope.render.page.words import Json, has_steps


def part_tables(trace: TraceReport) -> list[Json]:
    per = "For one usual step" if has_steps(trace) else "Over the whole trace"
    phases = _parts(
        "Where the time goes",
        f"{per}. The host's time is without waiting, and without the profiler.",
        "Phase",
        trace.phases,
    )
    tables = [
        phases,
        _parts("Modules", "Each with those inside it, and with its backward pass.", "Class", trace.modules),
        _parts("Functions", "Each without those that it calls.", "Function", trace.functions),
        _kernel_classes(trace, f"{per}."),
        _products(trace, f"{per}. The peak is the maker's figure for the precision."),
    ]
    return [each for each in tables if each["rows"]]


def memory_chart(curve: MemoryCurve) -> Json:
    return {
        "title": "Memory",
        "hint": f"Allocated on GPU {curve.device}, as recorded.",
        "points": list(zip(curve.times_ms, curve.allocated_bytes, strict=True)),
        "top": curve.peak_bytes,
        "top_label": f"Peak {size(curve.peak_bytes)}",
        "ends": ["0 ms", ms(curve.times_ms[-1])],
    }


def _parts(title: str, hint: str, kind: str, parts: Sequence[Part]) -> Json:
    longest = max((max(part.host_ms, part.gpu_ms) for part in parts), default=0) or 1
    has_memory = any(part.peak_memory_bytes for part in parts)
    rows = (
        (
            "metrics and logging" if part.name == "metrics" else part.name,
            ms(part.host_ms),
            bar(part.host_ms / longest, "queue"),
            ms(part.gpu_ms),
            bar(part.gpu_ms / longest, "kernel"),
            f"{part.launches:,.0f}",
            *([size(part.peak_memory_bytes) if part.peak_memory_bytes else ""] if has_memory else []),
        )
        for part in parts
    )
    return table(title, hint, [kind, "Host", "", "GPU", "", "Launches", *(["Peak memory"] if has_memory else [])], rows)


def _kernel_classes(trace: TraceReport, hint: str) -> Json:
    longest = max((each.gpu_ms for each in trace.kernel_classes), default=0) or 1
    rows = (
        (
            each.name,
            ", ".join(filter(None, [each.operator, each.module])),
            ms(each.gpu_ms),
            bar(each.gpu_ms / longest, "kernel"),
            f"{each.launches:,.0f}",
        )
        for each in trace.kernel_classes
    )
    return table("Kernels by class", hint, ["Class", "Mostly from", "GPU", "", "Kernels"], rows, 2) | {"wide": True}


def _products(trace: TraceReport, hint: str) -> Json:
    rows = (
        (
            each.shape,
            each.precision,
            f"{each.calls:,.0f}",
            ms(each.gpu_ms),
            f"{each.tflops:,.1f}",
            f"{each.tflops / each.peak_tflops:.0%}" if each.peak_tflops else "",
        )
        for each in trace.products
    )
    return table("Matrix products", hint, ["Shape", "Precision", "Calls", "GPU", "TFLOP/s", "Of peak"], rows, 2)
