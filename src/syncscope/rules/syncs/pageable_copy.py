from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.copy_advice import copy_breakdown, makes_dense_copy
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import copies
from syncscope.fixes.syncs import uploads
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints


class PageableCopy(SyncRule):
    """`non_blocking=True` needs pinned memory. The GPU cannot access ordinary, pageable memory, so the driver passes
    the data through a small buffer. The call then lasts until the stream has run the copy. Copies to the host always
    block in this way. Uploads block when they are larger than that buffer. Sync debug mode warns of neither.

    Pin the host tensor. Pinned copies are also several times faster.
    """

    name = "pageable-copy"
    title = "A non_blocking copy blocks, because its memory is not pinned"
    recipes = (uploads.PIN_LOADER, uploads.PIN_AND_UPLOAD, copies.UPLOAD_CONTIGUOUS, copies.DOWNLOAD_TO_PINNED)

    def matches(self, site: Site) -> bool:
        # These operators wait wherever the memory is; a trace that lost their stream sync looks like this too.
        return site.kind == SyncKind.PAGEABLE and not site.within("item", "nonzero")

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        breakdown, evidence = copy_breakdown(context.graph, syncs)
        upload = site.line.upload() or {}
        if not site.uploads:
            fix = copies.DOWNLOAD_TO_PINNED()
        elif "view" in upload:
            fix = copies.UPLOAD_CONTIGUOUS(**upload)
        elif makes_dense_copy(context.graph, syncs):
            fix = copies.UPLOAD_CONTIGUOUS()
        else:
            fix = uploads.PIN_LOADER() if context.has_loader else uploads.PIN_AND_UPLOAD(**upload)
        side = "source" if site.uploads else "destination"
        if fix.recipe is copies.UPLOAD_CONTIGUOUS:
            title = "A non_blocking copy blocks, because its source is not contiguous"
            return Advice(f"PyTorch first makes a dense copy, in pageable memory.{breakdown}", fix, evidence, title)
        return Advice(f"The copy is not really asynchronous: its {side} is pageable memory.{breakdown}", fix, evidence)
