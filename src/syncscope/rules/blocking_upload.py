from syncscope.graph.syncs import SyncKind
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.rules.copies import copy_breakdown
from syncscope.trace import HostMemory, Ints


class BlockingUpload(SyncRule):
    """`.to(device)` and `.cuda()` wait until the copy is done, even from pinned memory, and the copy queues behind all
    earlier GPU work. A timer around the line therefore reads the rest of the previous step, and grows with the batch
    although the copy is tiny.

    Pin the source, with `DataLoader(pin_memory=True)`, and pass `non_blocking=True`. It takes both.
    """

    name = "blocking-upload"
    title = "An upload blocks the host"
    setup = "import torch\n\nbatch = torch.randn(256, 256)\npinned_batch = batch.pin_memory()"
    before = 'x = batch.to("cuda")'
    after = 'x = pinned_batch.to("cuda", non_blocking=True)'

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.COPY and site.uploads

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        breakdown, evidence = copy_breakdown(context.graph, syncs)
        if site.op not in (None, "aten::to", "aten::copy_", "aten::_to_copy"):
            return Advice(
                f"{site.op} uploads an argument that is on the CPU, and waits until all queued GPU work is "
                f"done.{breakdown}",
                f"Give {site.op} its arguments on the GPU.",
                evidence,
            )
        trace, copies = context.graph.trace, context.graph.syncs.own_work[syncs]
        if (trace.host_memory[context.graph.work.event[copies]] == HostMemory.PINNED).all():
            fix = "Pass non_blocking=True; the source is pinned already. Do not write to it until the copy is done."
        else:
            fix = (
                "Pin the source (DataLoader(pin_memory=True), or a pinned buffer that you reuse) and pass "
                "non_blocking=True. If the tensor never changes, upload it once."
            )
        cause = f".to(device) or .cuda() without non_blocking=True waits until all queued GPU work is done.{breakdown}"
        return Advice(cause, fix, evidence)
