from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.capture import Capture, plan_capture, uses_library
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.host_time import split_host_time
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import counted
from syncscope.fixes import compiled_model, static_cache, trainer_graphs
from syncscope.fixes.manual import graphs
from syncscope.fixes.recipe import Fix
from syncscope.graph.arrays import NONE, median
from syncscope.graph.kernel_classes import KERNEL_CLASSES
from syncscope.graph.phases import launched_in
from syncscope.graph.spans import Spans
from syncscope.replay.costs import Estimate, Factors, Remedy

# Of the captured host time, this is left; and each call of a compiled model costs the second, in guards and copies.
_HOST_LEFT, _CALL_MS = Factors(0.05, 0.15, 0), Factors(0.15, 0.4, 0.01)
# The compiler fuses these, and a bare graph does not.
_FUSABLE, _FUSED = ("elementwise", "normalization", "layout"), Factors(0.8, 1.05, 0.5)
_TRAINERS = {"lightning": "/loops/fit_loop.py", "trainer": "transformers/trainer.py"}


class TinyKernels(TraceRule):
    """Each operator costs the host some microseconds of Python, dispatch and launch. When kernels take less than that,
    the GPU finishes each one before the next arrives. Nothing blocks, and no one line is slow.

    A CUDA graph replays all of a model's launches in one call. It needs fixed shapes, and no sync inside. The gain is
    that of capturing the model's forward and backward passes; loading, the optimizer and logging stay as they are.
    """

    name = "tiny-kernels"
    title = "Kernels are shorter than their launches"
    category = "launch-bound"
    recipes = (
        compiled_model.CAPTURE,
        compiled_model.CAPTURE_WITH_ACCUMULATION,
        *trainer_graphs.CAPTURE_UNDER.values(),
        static_cache.STATIC_CACHE,
        graphs.OWN_STATIC_CACHE,
    )
    shown = Shown.IF_HOST_LIMITS
    bound = "host"
    action = "launch the model as a CUDA graph"
    comes_last = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, work, host = context.graph, context.graph.work, context.once(split_host_time)
        if not host.launch_bound:
            return
        capture = context.once(plan_capture)
        if len(capture.graph_launches) and graph.trace.framework == "torch":
            return
        launches = len(context.steady(host.launches)) / len(graph.steps.steady)
        evidence = {
            "launches_per_step": launches,
            "median_kernel_us": median(work.end - work.start) / 1000,
            "host_us_per_launch": context.host_ms(host.issuing) / launches * 1000,
            "gpu_idle_ms": context.per_step_ms(host.idle_issuing),
        }
        cause = (
            f"The host makes {counted(round(launches), 'launch', 'es')} {context.each_step}, one every "
            f"{evidence['host_us_per_launch']:.0f} µs, and the typical kernel takes {evidence['median_kernel_us']:.0f} "
            f"µs.{_on_compilation(capture)}"
        )
        fix = _fix(context, capture)
        cannot_capture = fix.recipe in trainer_graphs.COMPILE_UNDER.values()
        is_graph = fix.recipe.example is not None and not cannot_capture
        action = "use a static cache" if capture.decodes else None if is_graph else "make fewer, larger launches"
        estimate = _estimate(context, capture, capture.model & host.issuing)
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, fix, evidence, action=action),
            events=host.launches,
            lost_ns=host.idle_issuing.total,
            remedy=None if cannot_capture else Remedy(estimate=estimate),
            needs_syncs=NONE if capture.decodes else capture.blocking_syncs,
        )


def _on_compilation(capture: Capture) -> str:
    if not capture.compiled_regions:
        return ""
    breaks = (
        f", in {capture.compiled_regions} parts (TORCH_LOGS=graph_breaks says why)"
        if capture.compiled_regions > 1
        else ""
    )
    return f" The model is compiled{breaks}, but no CUDA graph runs."


def _fix(context: Context, capture: Capture) -> Fix:
    framework = context.graph.trace.framework
    if framework != "torch" or uses_library(context, "keras/"):
        return graphs.JIT.get(framework, graphs.JIT["keras"])()
    if capture.decodes:
        return (
            static_cache.STATIC_CACHE()
            if uses_library(context, "transformers/generation/")
            else graphs.OWN_STATIC_CACHE()
        )
    syncs = len(capture.blocking_syncs) / len(context.graph.steps.steady)
    hurdles = [
        capture.shapes_vary and "Pad the batches to a few shapes first, since each is compiled and captured anew. ",
        syncs > 0 and f"Remove the {counted(syncs, 'sync')} inside the model first: a graph cannot hold one. ",
        capture.compiled_regions > 0
        and (
            "If you set this mode already, TORCH_LOGS=perf_hints says why it was skipped. Otherwise add it to your "
            "compile call. "
        ),
    ]
    recipe = compiled_model.CAPTURE_WITH_ACCUMULATION if capture.accumulates else compiled_model.CAPTURE
    for trainer, path in _TRAINERS.items():
        if uses_library(context, path):
            recipe = (trainer_graphs.COMPILE_UNDER if capture.accumulates else trainer_graphs.CAPTURE_UNDER)[trainer]
    return recipe(first="".join(each for each in hurdles if isinstance(each, str)))


def _estimate(context: Context, capture: Capture, captured: Spans) -> Estimate:
    time = max(context.host_ms(captured), 1e-6)
    calls = capture.calls * max(capture.compiled_regions, 1)
    left = Factors(*(min(share + calls * cost / time, 1) for share, cost in zip(_HOST_LEFT, _CALL_MS, strict=True)))
    rows = launched_in(context.graph, captured) if not capture.compiled_regions else NONE
    fusable = rows[np.isin(context.work_classes[rows], [KERNEL_CLASSES.index(name) for name in _FUSABLE])]
    return Estimate.of([(captured, left)], [(fusable, _FUSED)])
