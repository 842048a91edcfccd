from collections.abc import Hashable

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import host, waits
from syncscope.fixes.syncs import empty_cache
from syncscope.graph.arrays import pick
from syncscope.graph.waiting.expandable_segments import slow_allocations
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.replay.costs import Remedy
from syncscope.trace import Ints, Role


class AllocatorRelease(SyncRule):
    """`torch.cuda.empty_cache()` releases memory to the driver with `cudaFree`, which waits for the whole GPU. The next
    step then pays for `cudaMalloc` again. Sync debug mode does not warn of it.

    It frees nothing that PyTorch could not have reused, so it does not belong in a loop. The allocator also frees by
    itself when it runs out of memory, and for every deleted tensor when caching is off.
    """

    name = "allocator-release"
    title = "GPU memory is released to the driver"
    recipes = (empty_cache.KEEP_THE_CACHE, waits.RELIEVE_ALLOCATOR)

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.FREE or site.unmaps

    def identity(self, site: Site) -> Hashable:
        # Where the allocator frees by itself, the line is an accident and the fix is the same.
        return super().identity(site) if _asked_for(site) else None

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        graph = context.graph
        if graph.one_off.holds(graph.syncs.start[syncs]).mean() >= 0.5:
            return Advice(
                f"A library calls {site.api} while it sets itself up, which waits for the whole GPU.",
                host.RECORD_LATER(),
            )
        if _asked_for(site):
            likely = "" if site.place.stack else ", most likely"
            is_expandable = "Synchronize" in site.first_api
            doubt = (
                ""
                if site.place.stack or not site.unmaps
                else " If the program calls stream.synchronize() here, that call is the cause instead."
            )
            return Advice(
                f"{'Unmapping memory' if is_expandable else site.api} waits for the GPU. It comes from "
                f"torch.cuda.empty_cache(){likely}, and the memory has to be allocated again afterwards.{doubt}",
                empty_cache.KEEP_THE_CACHE(instead="lower the batch size instead")
                if is_expandable
                else empty_cache.KEEP_THE_CACHE(),
                problem=f"{'It looks as if ' * (not site.place.stack)}empty_cache() makes the host wait for the GPU",
                action="take it out of the loop",
            )
        return Advice(
            f"The allocator calls {site.api} by itself, and each call waits for the whole GPU. The place shown is only "
            "the most frequent one.",
            waits.RELIEVE_ALLOCATOR(),
            problem="The allocator keeps releasing memory, which waits for the GPU",
            action="let it keep its cache",
        )

    def remedy(self, context: Context, syncs: Ints) -> Remedy:
        """What was not freed need not be allocated again."""
        graph = context.graph
        if (graph.syncs.kind[syncs] == SyncKind.STREAM).all():
            return Remedy(syncs=syncs, host=graph.spans(slow_allocations(graph)))
        mallocs, frees = graph.trace.with_role(Role.MALLOC), np.flatnonzero(graph.syncs.kind == SyncKind.FREE)
        last_free = pick(frees, np.searchsorted(graph.syncs.call[frees], mallocs) - 1, int(frees[-1]))
        return Remedy(syncs=syncs, calls=mallocs[np.isin(last_free, syncs)])


def _asked_for(site: Site) -> bool:
    return site.place.calls("empty_cache", "_cuda_emptyCache") if site.place.stack else site.op is None
