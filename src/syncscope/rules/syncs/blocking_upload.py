from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.copy_advice import copy_breakdown, makes_dense_copy
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import copies, no_remedy
from syncscope.fixes.syncs import uploads
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import HostMemory, Ints


class BlockingUpload(SyncRule):
    """`.to(device)` and `.cuda()` wait until the copy is done, even from pinned memory, and the copy queues behind all
    earlier GPU work. So a timer around the line measures the rest of the previous step. That time grows with the batch,
    although the copy is tiny.

    Pin the source, with `DataLoader(pin_memory=True)`, and pass `non_blocking=True`. You need both.
    """

    name = "blocking-upload"
    title = "An upload blocks the host"
    recipes = (uploads.PIN_LOADER_AND_UPLOAD, uploads.PIN_AND_UPLOAD, uploads.UPLOAD_WITHOUT_WAITING)

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.COPY and site.uploads

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        breakdown, evidence = copy_breakdown(context.graph, syncs)
        stops = f"waits until all queued GPU work is done.{breakdown}"
        if not site.is_plain_copy:
            # Whether that is an argument or the operator's own table, the trace does not show.
            return Advice(
                f"{site.op} uploads something, and {stops}", no_remedy.INSIDE_OPERATOR(op=site.op or ""), evidence
            )
        if site.following_op in ("aten::index", "aten::index_put_") and (index := site.line.for_index()):
            cause = f"Indexing with a NumPy array or a list uploads it each time, which {stops}"
            return Advice(cause, index, evidence, title="An index is uploaded each time")
        trace, work, upload = context.graph.trace, context.graph.work, site.line.upload() or {}
        if (trace.host_memory[work.event[context.graph.syncs.own_work[syncs]]] == HostMemory.PINNED).all():
            fix = uploads.UPLOAD_WITHOUT_WAITING()
        elif "view" in upload:
            fix = copies.UPLOAD_CONTIGUOUS(**upload)
        elif makes_dense_copy(context.graph, syncs):
            fix = copies.UPLOAD_CONTIGUOUS()
        else:
            fix = uploads.PIN_LOADER_AND_UPLOAD() if context.has_loader else uploads.PIN_AND_UPLOAD(**upload)
        return Advice(f".to(device) or .cuda() without non_blocking=True {stops}", fix, evidence)
