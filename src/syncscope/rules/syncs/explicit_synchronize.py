import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.guarded_work import Guarded, guarded_by
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import copies, start_up, waits
from syncscope.fixes.syncs import synchronize
from syncscope.graph import Graph
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints

_CALLS = {
    SyncKind.DEVICE: "torch.cuda.synchronize() stops the host until the whole GPU is idle.",
    SyncKind.STREAM: "stream.synchronize() stops the host until that stream is empty.",
    SyncKind.EVENT: "event.synchronize() stops the host until the GPU has reached the event.",
}
_RECIPES = {
    Guarded.NOTHING: synchronize.REMOVE_SYNCHRONIZE,
    Guarded.OTHER_STREAM: waits.LET_THE_GPU_WAIT,
    Guarded.DOWNLOAD: copies.WAIT_FOR_DOWNLOAD_LATER,
    Guarded.UPLOAD: waits.WAIT_BEFORE_REFILL,
}


class ExplicitSynchronize(SyncRule):
    """`torch.cuda.synchronize()`, `stream.synchronize()` and `event.synchronize()` are often left over from timing or
    debugging, or are there to order two streams. JAX's `block_until_ready()` is the same.

    Work on one stream runs in order without help. Between streams, let the GPU do the waiting, with
    `stream.wait_stream` or `event.wait`. Time with CUDA events, and read them later. A wait that protects a
    `non_blocking` copy must stay. But it can wait for only that copy's event, one step later.
    """

    name = "explicit-synchronize"
    title = "The program asks to wait for the GPU"
    recipes = tuple(_RECIPES.values())

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.ARRAY_WAIT or (site.kind in _CALLS and site.op is None)

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        if site.kind == SyncKind.ARRAY_WAIT:
            return Advice(
                "block_until_ready() stops the host until the array is computed.",
                waits.BLOCK_OUTSIDE_LOOP(),
            )
        if any("rate_limiter" in scope for scope in site.place.scopes):
            cause = "FSDP waits for an earlier layer on purpose, before it gathers the next."
            return Advice(cause, waits.KEEP_RATE_LIMITER(), title="FSDP's rate limiter makes the host wait")
        if site.kind == SyncKind.EVENT and _is_ddp_timer(site, context.graph, syncs):
            return Advice(
                "DistributedDataParallel times its first 10 steps, and then every 100th. It waits for its own events.",
                start_up.PAST_DDP_TIMERS(),
                title="DDP reads its own timers",
                problem="DDP waits for its own timers, as it does in its first 10 steps",
                action="record later steps",
            )
        cause = _CALLS[site.kind] if site.framework == "torch" else f"{site.api} stops the host until the GPU is done."
        guarded = guarded_by(context.graph, syncs)
        if guarded == Guarded.DOWNLOAD:
            cause += " It protects a non_blocking copy to the host that has not finished."
        return Advice(cause, _RECIPES[guarded]())


def _is_ddp_timer(site: Site, graph: Graph, syncs: Ints) -> bool:
    """Its scope holds the user's forward pass too, but the timers come first."""
    if site.place.scopes[-1:] != ("DistributedDataParallel.forward",):
        return False
    trace, calls = graph.trace, graph.syncs.call[syncs]
    scope = graph.nesting.nearest_to(calls, trace.is_region)
    launched = np.searchsorted(np.sort(graph.work.launched), [trace.start[scope], trace.start[calls]])
    return bool((launched[0] == launched[1]).all())
