from syncscope.graph.syncs import SyncKind
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints

_CALLS = {
    SyncKind.DEVICE: "torch.cuda.synchronize() stops the host until the whole GPU is idle.",
    SyncKind.STREAM: "stream.synchronize() stops the host until that stream is empty.",
    SyncKind.EVENT: "event.synchronize() stops the host until the GPU has reached the event.",
}


class ExplicitSynchronize(SyncRule):
    """`torch.cuda.synchronize()`, `stream.synchronize()` and `event.synchronize()` are often left over from timing or
    debugging, or are there to order two streams. JAX's `block_until_ready()` is the same.

    Work on one stream runs in order without help. Between streams, let the GPU do the waiting, with
    `stream.wait_stream` or `event.wait`. Time with CUDA events, and read them later.
    """

    name = "explicit-synchronize"
    title = "The program asks to wait for the GPU"
    setup = f"{SyncRule.setup}\nside = torch.cuda.Stream()"
    before = (
        "side.wait_stream(torch.cuda.current_stream())\nwith torch.cuda.stream(side):\n    y = x * 2\n"
        "side.synchronize()"
    )
    after = before.replace("side.synchronize()", "torch.cuda.current_stream().wait_stream(side)")

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.ARRAY_WAIT or (site.kind in _CALLS and site.op is None)

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        if site.kind == SyncKind.ARRAY_WAIT:
            return Advice(
                "block_until_ready() stops the host until the array is computed.",
                "Keep it only around what you time, outside the loop.",
            )
        cause = _CALLS[site.kind] if site.framework == "torch" else f"{site.api} stops the host until the GPU is done."
        if site.kind == SyncKind.DEVICE:
            return Advice(
                cause,
                "Remove it: PyTorch orders work by itself. For timing use torch.cuda.Event(enable_timing=True), and "
                "read the events later.",
            )
        return Advice(
            cause,
            "If only the GPU needs the result, let it wait: event.wait(), or current_stream().wait_stream(side). If "
            "the host needs it, wait a step later.",
        )
