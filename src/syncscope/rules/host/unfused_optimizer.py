from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.kernel_time import kernel_ms
from syncscope.diagnosis.optimizer import GPU_OF_FOREACH, GPU_OF_LOOP, unfused_update
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.launches import fused_optimizer
from syncscope.replay.costs import Estimate, Remedy


class UnfusedOptimizer(TraceRule):
    """An optimizer that loops over its parameters launches several tiny kernels for each. That is the case with
    `foreach=False` or `fused=False`, and in most custom optimizers. The default, foreach, makes one call for each term
    of the update, and a fused optimizer one for all.
    """

    name = "unfused-optimizer"
    title = "The optimizer's update is not fused"
    category = "launch-bound"
    recipes = (fused_optimizer.FUSE_OPTIMIZER, fused_optimizer.FOREACH_OPTIMIZER)
    shown = Shown.IF_IT_PAYS
    bound = "host"
    action = "fuse the optimizer's update"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        update = context.once(unfused_update)
        # GradScaler's finding has this same fix, and its gain.
        if update is None or not (update.loops or update.can_fuse) or _scaler_waits(context):
            return
        launches, time = context.launches(update.work), context.host_ms(update.spans)
        how = (
            "loops over the parameters"
            if update.loops
            else ("makes one pass over the parameters for each term of the update")
        )
        cause = (
            f"{update.name} {how}: {launches:,.0f} launches {context.each_step}, which take the host {ms(time)} and "
            f"the GPU {ms(kernel_ms(context, update.work))}."
        )
        fused = fused_optimizer.FUSE_SGD if update.name == "SGD" else fused_optimizer.FUSE_OPTIMIZER
        recipe = fused if update.can_fuse else fused_optimizer.FOREACH_OPTIMIZER
        title = "The optimizer loops over its parameters" if update.loops else None
        on_gpu = GPU_OF_LOOP if update.loops else GPU_OF_FOREACH
        yield Diagnosis(
            rule=self,
            advice=Advice(
                cause, recipe(optimizer=update.name), {"launches_per_step": launches, "host_ms": time}, title
            ),
            events=update.labels,
            place=context.places.at(int(update.labels[0])),
            lost_ns=update.spans.total,
            remedy=Remedy(estimate=Estimate.of([(update.spans, update.host_factors)], [(update.work, on_gpu)])),
        )


def _scaler_waits(context: Context) -> bool:
    graph = context.graph
    unscales = any(name.startswith("aten::_amp_foreach_non_finite_check") for name in graph.trace.names)
    return unscales and bool(context.phases.spans["optimizer"].holds(graph.syncs.start[graph.syncs.counted]).any())
