"""Which phases, modules, functions and kernels a step's time goes to.

A short report has only those tables that bear on what limits the step.
"""

from collections.abc import Sequence

from syncscope.findings.breakdown import Part
from syncscope.findings.report import TraceReport
from syncscope.findings.units import ms, size
from syncscope.render.sections.section import Bar, Section, usual_span

_ROWS = 6
_HOW_TO_RECORD_MODULES = (
    "This trace does not show modules. To see their times, record with `syncscope run --with-stack SCRIPT`, or pass "
    "`with_stack=True` to `torch.profiler.profile`."
)
_HOW_TO_RECORD_STEPS = (
    "This trace has the times of its own steps only. To chart every step of a run, record with `syncscope run SCRIPT`, "
    "or with `syncscope.capture` around the loop."
)


def step_times(trace: TraceReport) -> Section | None:
    """Stands in for the chart of the whole run."""
    if (trace.whole_run and trace.whole_run.series) or trace.framework != "torch":
        return None
    return Section(title="The whole run", text=[_HOW_TO_RECORD_STEPS], brief=0)


def phases(trace: TraceReport) -> Section:
    matters = trace.verdict.bound in ("host", "gpu", "input") and len(trace.phases) > 1
    hint = f"{usual_span(trace)}. The host's time is without waiting, and without the profiler."
    return _parts("Where the time goes", hint, "Phase", trace.phases, None if matters else 0)


def modules(trace: TraceReport) -> Section:
    if not trace.modules and not trace.functions and trace.framework == "torch":
        return Section(title="Modules", text=[_HOW_TO_RECORD_MODULES], brief=0)
    hint = "Each time includes the submodules and the backward pass, and is without the profiler."
    return _parts("Modules", hint, "Class", trace.modules, _ROWS * (trace.verdict.bound in ("host", "gpu")))


def functions(trace: TraceReport) -> Section:
    hint = "Self time of each function, without the profiler."
    return _parts("Functions", hint, "Function", trace.functions, _ROWS * (trace.verdict.bound == "host"))


def _parts(title: str, hint: str, kind: str, parts: Sequence[Part], brief: int | None) -> Section:
    longest = max((max(part.host_ms, part.gpu_ms) for part in parts), default=0) or 1
    has_memory = any(part.peak_memory_bytes for part in parts)
    return Section(
        title=title,
        hint=hint,
        columns=[kind, "Host", "", "GPU", "", "Launches", *(["Peak memory"] if has_memory else [])],
        rows=[
            (
                "metrics and logging" if part.name == "metrics" else part.name,
                ms(part.host_ms),
                Bar(part.host_ms / longest, "queue"),
                ms(part.gpu_ms),
                Bar(part.gpu_ms / longest, "kernel"),
                f"{part.launches:,.0f}",
                *([size(part.peak_memory_bytes) if part.peak_memory_bytes else ""] if has_memory else []),
            )
            for part in parts
        ],
        brief=brief,
    )


def kernel_classes(trace: TraceReport) -> Section:
    longest = max((each.gpu_ms for each in trace.kernel_classes), default=0) or 1
    return Section(
        title="Kernels by class",
        hint=f"{usual_span(trace)}.",
        columns=["Class", "GPU", "", "Kernels", "Mostly from"],
        rows=[
            (
                each.name,
                ms(each.gpu_ms),
                Bar(each.gpu_ms / longest, "kernel"),
                f"{each.launches:,.0f}",
                ", ".join(filter(None, [each.operator, each.module])),
            )
            for each in trace.kernel_classes
        ],
        text_columns=(0, 4),
        brief=_ROWS * (trace.verdict.bound == "gpu" and len(trace.kernel_classes) > 1),
    )


def products(trace: TraceReport) -> Section:
    return Section(
        title="Matrix products",
        hint=f"{usual_span(trace)}. The peak is the vendor's figure for that precision.",
        columns=["Shape", "Precision", "Calls", "GPU", "TFLOP/s", "Of peak"],
        rows=[
            (
                each.shape,
                each.precision,
                f"{each.calls:,.0f}",
                ms(each.gpu_ms),
                f"{each.tflops:,.1f}",
                f"{each.tflops / each.peak_tflops:.0%}" if each.peak_tflops else "",
            )
            for each in trace.products
        ],
        text_columns=(0, 1),
        brief=_ROWS * (trace.verdict.bound == "gpu"),
    )
