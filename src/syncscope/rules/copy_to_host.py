from syncscope.graph.syncs import SyncKind
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.rules.copies import copy_breakdown
from syncscope.trace import Ints, Role


class CopyToHost(SyncRule):
    """`.cpu()`, `.tolist()` and `.to("cpu")` return only when the data is on the host, and the copy has to queue
    behind all earlier GPU work.

    Collect results on the GPU and copy them once. Where the host needs them as it goes, copy into pinned memory with
    `non_blocking=True`, record an event, and use the data a step later, once that event has passed.
    """

    name = "copy-to-host"
    title = "A tensor is copied to the host"
    setup = f"{SyncRule.setup}\nresult = torch.empty(256, 256).pin_memory()"
    before = "result = x.cpu()"
    after = "result.copy_(x, non_blocking=True)\nready = torch.cuda.current_stream().record_event()  # Check before use"

    def matches(self, site: Site) -> bool:
        # ROCm can label a download as a copy on the device, and a trace with no GPU rows has no direction.
        unlabelled = not site.uploads and site.place.builtin in ("cpu", "tolist")
        return site.kind == SyncKind.COPY and (site.direction == Role.TO_HOST or unlabelled)

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        lists = site.place.builtin == "tolist" or site.previous_ops[:1] == ("aten::resolve_neg",)
        inner = site.op not in (None, "aten::to", "aten::copy_", "aten::_to_copy")
        subject = site.op if inner else ".tolist() or .numpy()" if lists else ".cpu() or .to('cpu')"
        breakdown, evidence = copy_breakdown(context.graph, syncs)
        fix = (
            f"{site.op} needs an argument on the host: keep that one on the CPU from the start."
            if inner
            else (
                "Collect results on the GPU and copy them once, after the loop. If the host needs them each step, "
                "copy into a pinned buffer with non_blocking=True and read it a step later."
            )
        )
        return Advice(
            f"{subject} copies to the host and waits until all queued GPU work is done.{breakdown}", fix, evidence
        )
