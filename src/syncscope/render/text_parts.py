"""The terminal's tables on where time and memory go."""

from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from syncscope.findings.breakdown import MemoryCurve, Part
from syncscope.findings.report import TraceReport
from syncscope.findings.units import ms, size
from syncscope.render.plain import sparkline
from syncscope.render.terminal import fields, heading, table

_ROWS = 6
_CURVE_WIDTH = 60


def part_tables(trace: TraceReport, everything: bool) -> Iterator[RenderableType]:
    """Unless everything is asked for, only those that bear on what limits the step."""
    bound, most = trace.verdict.bound, None if everything else _ROWS
    each = "in all" if trace.step_source == "none" else "a step"
    if everything or (bound in ("host", "gpu", "input") and len(trace.phases) > 1):
        yield from _parts("Where the time goes", f"{each}; the host's is without waiting", trace.phases)
    if everything or bound in ("host", "gpu"):
        yield from _parts("Modules", "each with those inside it, and with its backward pass", trace.modules[:most])
    if everything or bound == "host":
        yield from _parts("Functions", "each without those that it calls", trace.functions[:most])
    if trace.kernel_classes and (everything or (bound == "gpu" and len(trace.kernel_classes) > 1)):
        yield heading("Kernels by class", each)
        rows = [
            (kind.name, ms(kind.gpu_ms), f"{kind.launches:,.0f}", ", ".join(filter(None, [kind.operator, kind.module])))
            for kind in trace.kernel_classes[:most]
        ]
        yield table(["", "GPU", "kernels", "mostly from"], rows, text_columns=(0, 3))
    if trace.products and (everything or bound == "gpu"):
        yield from _products(trace, most)
    if trace.memory:
        yield from _memory(trace.memory)


def _parts(title: str, note: str, parts: Sequence[Part]) -> Iterator[RenderableType]:
    if not parts:
        return
    has_memory = any(part.peak_memory_bytes for part in parts)
    rows = [
        (
            "metrics and logging" if part.name == "metrics" else part.name,
            ms(part.host_ms),
            ms(part.gpu_ms),
            f"{part.launches:,.0f}",
            *([size(part.peak_memory_bytes) if part.peak_memory_bytes else ""] if has_memory else []),
        )
        for part in parts
    ]
    yield heading(title, note)
    yield table(["", "host", "GPU", "launches", *(["peak memory"] if has_memory else [])], rows)


def _products(trace: TraceReport, most: int | None) -> Iterator[RenderableType]:
    rows = [
        (
            each.shape,
            each.precision,
            f"{each.calls:,.0f}",
            ms(each.gpu_ms),
            f"{each.tflops:,.1f}",
            f"{each.tflops / each.peak_tflops:.0%}" if each.peak_tflops else "",
        )
        for each in trace.products[:most]
    ]
    yield heading("Matrix products")
    yield table(["", "", "calls", "GPU", "TFLOP/s", "of peak"], rows, text_columns=(0, 1))


def _memory(curve: MemoryCurve) -> Iterator[RenderableType]:
    columns: dict[int, float] = {}
    for time, allocated in zip(curve.times_ms, curve.allocated_bytes, strict=True):
        at = int(time / max(curve.times_ms[-1], 1e-9) * (_CURVE_WIDTH - 1))
        columns[at] = max(columns.get(at, 0), allocated)
    values: list[float] = []
    for at in range(_CURVE_WIDTH):
        values.append(columns.get(at, values[-1] if values else curve.allocated_bytes[0]))
    yield heading("Memory", f"allocated on gpu{curve.device} over one step")
    yield fields([(f"peak {size(curve.peak_bytes)}", sparkline(values))])
