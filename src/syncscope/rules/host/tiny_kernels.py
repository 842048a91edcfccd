from collections.abc import Iterator
from pathlib import PurePath

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.cuda_graph import Capture, plan_capture, syncs_of, uses_library
from syncscope.diagnosis.cuda_graph.method_costs import estimate
from syncscope.diagnosis.cuda_graph.ways_out import Blocker
from syncscope.diagnosis.host_time import split_host_time
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule, Trial
from syncscope.findings.units import counted
from syncscope.fixes.launches import compiled_model, static_cache, trainer_graphs
from syncscope.fixes.manual import graphs
from syncscope.fixes.recipe import Fix
from syncscope.graph.arrays import median
from syncscope.replay.costs import Edit, Remedy

_MOST_LINES = 4
_ON_ACCUMULATION = (
    ' Do not just use torch.compile with mode="reduce-overhead": it would crash, because you accumulate gradients.'
)
_IF_SET_ALREADY = (
    "If you set this mode already, TORCH_LOGS=perf_hints says why it was skipped. Otherwise add it to your compile "
    "call. "
)
_TWICE_THE_BATCH = " Twice the batch would give about {gain:.2f}x the throughput{once}."
_WITHOUT_A_GRAPH = {
    "ranks": "Or call compile() on each block before you split the model, in the default mode.",
    "varying-shapes": "Or pad every batch to one shape, and record again.",
    "data-dependent-shapes": "Or keep the shapes fixed, with a mask in place of the selection, and record again.",
}


class TinyKernels(TraceRule):
    """Each operator costs the host some microseconds of Python, dispatch and launch. When kernels take less than that,
    the GPU finishes each one before the next arrives. Nothing blocks, and no single line is slow.

    A CUDA graph records the launches once, and replays them in one call. The report says how much one graph can
    capture:

    - **The whole step.** Every step launches the same kernels on the same shapes, and the host decides nothing from GPU
      values. `syncscope fix --unsafe-fixes` writes this capture, times it and compares the results.
    - **The model.** Its passes repeat, but something around them cannot be captured: a branch on a GPU value, a
      trainer's loop, or an exchange between ranks. `torch.compile` then captures the model alone.
    - **Nothing.** The shapes depend on the data, or the model is sharded. Take a larger batch instead.

    A graph cannot capture a sync, even one that costs no time now. For each sync, do one of these:

    - **Move it before** the graph, as for the upload of a batch.
    - **Move it after** the graph, as for a loss that is only logged.
    - **Replace it**, as for a constant that the model uploads in every call.

    A graph saves only the host's time. It gains nothing if the GPU or the data loader is the bottleneck.
    """

    name = "tiny-kernels"
    title = "Launch overhead: the GPU finishes each kernel before the next arrives"
    category = "launch-bound"
    recipes = (
        graphs.WHOLE_STEP,
        graphs.FEWER_LAUNCHES,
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
        method = capture.method
        in_the_way = capture.in_the_way(method) if method else []
        fix = _fix(context, capture, _first_remove(in_the_way))
        twice_the_batch = Trial(Edit(host=[(host.issuing, 0.5)]), "twice_the_batch_speedup", _TWICE_THE_BATCH)
        yield Diagnosis(
            rule=self,
            advice=Advice(cause, fix, evidence, action=_action(capture)),
            events=host.launches,
            lost_ns=host.idle_issuing.total,
            remedy=Remedy(estimate=estimate(context, capture, method)) if method else None,
            trial=twice_the_batch if fix.recipe is graphs.FEWER_LAUNCHES else None,
            needs_syncs=syncs_of(in_the_way, "replace"),
            moves_syncs=syncs_of(in_the_way),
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


def _action(capture: Capture) -> str | None:
    if capture.method is None:
        return "make fewer, larger launches"
    if capture.decodes:
        return "use a static cache"
    return "run the whole step as one CUDA graph" if capture.method == "whole-step" else None


def _first_remove(in_the_way: list[Blocker]) -> str:
    diagnoses = [each.diagnosis for each in in_the_way if each.way.move == "replace"]
    # Compiling is what removes these.
    diagnoses = [each for each in diagnoses if each.advice.fix.recipe is not trainer_graphs.SKIP_MASK_CHECK]
    if not diagnoses:
        return ""
    frames = [each.place.location for each in diagnoses]
    lines = list(dict.fromkeys(f"{PurePath(each.file).name}:{each.line}" for each in frames if each and each.exact))
    where = f" ({', '.join(lines)})" if 0 < len(lines) <= _MOST_LINES and all(frames) else ""
    syncs = "sync" if len(diagnoses) == 1 else f"{len(diagnoses)} syncs"
    return f"First remove the {syncs} that the graph cannot capture{where}. "


def _fix(context: Context, capture: Capture, first: str) -> Fix:
    framework = context.graph.trace.framework
    if framework != "torch" or capture.trainer == "Keras":
        return graphs.JIT.get(framework, graphs.JIT["keras"])()
    if capture.limit and capture.scope == "none":
        other = _WITHOUT_A_GRAPH.get(capture.limit.obstacle, graphs.FEWER_LAUNCHES.defaults["other"])
        return graphs.FEWER_LAUNCHES(why=f"{capture.limit.evidence} ", other=other)
    if capture.decodes:
        is_generate = uses_library(context, "transformers/generation/")
        return static_cache.STATIC_CACHE() if is_generate else graphs.OWN_STATIC_CACHE()
    if capture.method == "whole-step":
        return graphs.WHOLE_STEP(first=first, also=_ON_ACCUMULATION * capture.accumulates)
    first += _IF_SET_ALREADY * (capture.compiled_regions > 0)
    if capture.trainer:
        recipes = trainer_graphs.CAPTURE_UNDER if capture.method else trainer_graphs.COMPILE_UNDER
        return recipes[capture.trainer.lower()](first=first)
    return (compiled_model.CAPTURE_WITH_ACCUMULATION if capture.accumulates else compiled_model.CAPTURE)(first=first)
