from syncscope.diagnosis.context import Context
from syncscope.diagnosis.hardware_advice import fix_for_scaler
from syncscope.diagnosis.optimizer import unfused_update
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.launches import fused_optimizer
from syncscope.fixes.manual import scalers
from syncscope.fixes.syncs import rare_logging
from syncscope.replay.costs import Estimate, Remedy
from syncscope.trace import Ints


class GradScaler(SyncRule):
    """`GradScaler.step` skips the update when a gradient has overflowed. With an ordinary optimizer it decides that in
    Python, by reading a flag. That flag is ready only after the whole backward pass.

    A fused optimizer takes the flag as a tensor and decides on the GPU. bfloat16 needs no scaler, except for
    recurrent layers, which autocast runs in float16 even so.
    """

    name = "grad-scaler"
    title = "GradScaler reads its overflow flag"
    recipes = (fused_optimizer.FUSE_FOR_SCALER, scalers.DROP_SCALER)

    def matches(self, site: Site) -> bool:
        if site.op != "aten::item":
            return False
        if site.place.stack:
            return site.place.in_file("grad_scaler.py")
        return site.previous_ops[:1] == ("aten::_amp_foreach_non_finite_check_and_unscale_",)

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        if site.place.calls("get_scale"):
            return Advice(
                "GradScaler.get_scale() reads the scale from the GPU, which waits for all queued work.",
                rare_logging.LOG_RARELY(),
            )
        return Advice(
            "GradScaler.step reads from the GPU whether a gradient overflowed, so it waits for the whole backward "
            "pass.",
            fix_for_scaler(context) or fused_optimizer.FUSE_FOR_SCALER(),
        )

    def remedy(self, context: Context, syncs: Ints) -> Remedy:
        """A fused update also takes the host less time."""
        update = context.once(unfused_update)
        estimate = Estimate.of([(update.spans, update.host_factors)]) if update else None
        return Remedy(syncs=syncs, drops_copy=True, estimate=estimate)
