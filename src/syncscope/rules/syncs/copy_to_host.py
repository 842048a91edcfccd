from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.copy_advice import copy_breakdown
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import copies, no_remedy
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints, Role


class CopyToHost(SyncRule):
    """`.cpu()`, `.tolist()` and `.to("cpu")` return only when the data is on the host, and the copy has to queue
    behind all earlier GPU work.

    Collect results on the GPU and copy them once. If the host needs them during the loop, start the copy with
    `non_blocking=True`, record an event, and use the data a step later, after waiting for that event.
    """

    name = "copy-to-host"
    title = "A tensor is copied to the host"
    recipes = (copies.DOWNLOAD_LATER,)

    def matches(self, site: Site) -> bool:
        # ROCm can label a download as a copy on the device, and a trace with no GPU rows has no direction.
        unlabelled = not site.uploads and site.place.builtin in ("cpu", "tolist")
        return site.kind == SyncKind.COPY and (site.direction == Role.TO_HOST or unlabelled)

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        lists = site.place.builtin == "tolist" or site.previous_ops[:1] == ("aten::resolve_neg",)
        subject = site.op if not site.is_plain_copy else ".tolist() or .numpy()" if lists else ".cpu() or .to('cpu')"
        breakdown, evidence = copy_breakdown(context.graph, syncs)
        if site.is_plain_copy:
            fix = site.line.for_download() or copies.DOWNLOAD_LATER()
        else:
            fix = no_remedy.INSIDE_OPERATOR(op=site.op or "")
        return Advice(
            f"{subject} copies to the host and waits until all queued GPU work is done.{breakdown}", fix, evidence
        )
