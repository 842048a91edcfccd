from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import copies
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints


class PinnedAllocation(SyncRule):
    """`pin_memory()`, and a `non_blocking` download, take a block from PyTorch's cache of pinned memory. When none is
    free, they ask the driver, which can block until the GPU has finished its queued work.

    The cache has no free block when pinned tensors are kept, or when their sizes keep growing.
    """

    name = "pinned-allocation"
    title = "Allocating pinned memory waits for the GPU"
    recipes = (copies.REUSE_PINNED_BUFFER, copies.RELEASE_PINNED_TENSORS)

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.PIN

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        # Otherwise it is the destination of a download, which PyTorch makes by itself.
        is_asked_for = site.library is None and not site.within("to", "copy_")
        return Advice(
            f"No cached pinned block was free, and {site.api} returned only when the GPU's queued work was done.",
            copies.REUSE_PINNED_BUFFER() if is_asked_for else copies.RELEASE_PINNED_TENSORS(),
        )
