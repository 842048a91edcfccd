from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints


class GradScaler(SyncRule):
    """`GradScaler.step` skips the update when a gradient has overflowed. With an ordinary optimizer it decides that in
    Python, by reading a flag that is ready only when the whole backward pass is.

    A fused optimizer takes the flag as a tensor and decides on the GPU. bfloat16 needs no scaler at all.
    """

    name = "grad-scaler"
    title = "GradScaler reads its overflow flag"
    drops_copy = True
    setup = (
        f"{SyncRule.setup}\nweight = x.clone().requires_grad_()\nscaler = torch.amp.GradScaler()\n"
        "optimizer = torch.optim.AdamW([weight])\nfused_optimizer = torch.optim.AdamW([weight], fused=True)"
    )
    before = "scaler.scale(weight.square().mean()).backward()\nscaler.step(optimizer)\nscaler.update()"
    after = "scaler.scale(weight.square().mean()).backward()\nscaler.step(fused_optimizer)\nscaler.update()"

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
                "Call get_scale() only when you log.",
            )
        return Advice(
            "GradScaler.step reads from the GPU whether a gradient overflowed, so it waits for the whole backward "
            "pass.",
            "Create the optimizer with fused=True (Adam, AdamW, SGD), or autocast to bfloat16 and drop the scaler.",
        )
