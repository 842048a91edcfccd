from syncscope.graph.syncs import SyncKind
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.rules.copies import copy_breakdown
from syncscope.trace import Ints


class PageableCopy(SyncRule):
    """`non_blocking=True` only asks. The GPU cannot reach ordinary, pageable memory, so the driver passes the data
    through a small buffer of its own, and the call lasts until the copy has had its turn on the stream. Downloads
    always block this way, and uploads do once they outgrow that buffer. Sync debug mode warns of neither.

    Pin the host tensor. Pinned copies are also several times faster.
    """

    name = "pageable-copy"
    title = "A non_blocking copy blocks, because its memory is not pinned"
    setup = "import torch\n\nbatch = torch.randn(4096, 4096)\npinned_batch = batch.pin_memory()"
    before = 'x = batch.to("cuda", non_blocking=True)'
    after = 'x = pinned_batch.to("cuda", non_blocking=True)'

    def matches(self, site: Site) -> bool:
        # These operators wait wherever the memory is; a trace that lost their stream sync looks like this too.
        return site.kind == SyncKind.PAGEABLE and not site.within("item", "nonzero")

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        breakdown, evidence = copy_breakdown(context.graph, syncs)
        fix = (
            "Pin the source: DataLoader(pin_memory=True), or a pinned buffer that you reuse."
            if site.uploads
            else "Copy into a buffer made with pin_memory=True, and record an event to know when it is ready."
        )
        side = "source" if site.uploads else "destination"
        return Advice(
            f"The copy is asynchronous in name only: its {side} is pageable memory.{breakdown}", fix, evidence
        )
