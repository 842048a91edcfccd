from syncscope.graph.syncs import SyncKind
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints, Role

_INDEXING = ("index", "_index_put")
_CONSTANT_BYTES = 4096


class HostConstant(SyncRule):
    """`torch.tensor([...], device="cuda")` builds the tensor on the host and uploads it with a blocking copy, which
    waits for all queued work. Indexing with a Python list or a CPU tensor does the same to the index.

    Create the tensor once, as a buffer of the module, or fill it on the GPU with `torch.full` or `torch.arange`.
    """

    name = "host-constant"
    title = "A Python value is uploaded each time"
    drops_copy = True
    setup = f'{SyncRule.setup}\nlevel = torch.tensor([0.5], device="cuda")'
    before = 'y = torch.cat([x[0], torch.tensor([0.5], device="cuda")])'
    after = "y = torch.cat([x[0], level])  # Made once; in a module, with register_buffer"

    def matches(self, site: Site) -> bool:
        built = site.place.builtin in ("tensor", "as_tensor", "new_tensor") or site.next_ops[:1] == (
            "aten::lift_fresh",
        )
        small = site.nbytes <= _CONSTANT_BYTES
        return (
            site.kind == SyncKind.COPY
            and site.direction != Role.TO_HOST
            and ((built and small) or (site.uploads and site.within(*_INDEXING)))
        )

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        following = next((op for op in site.next_ops if op not in ("aten::lift_fresh", "aten::detach_")), "")
        if site.within(*_INDEXING) or (following in ("aten::index", "aten::index_put_") and not site.place.builtin):
            return Advice(
                "Indexing with a Python list, a number or a CPU tensor uploads it, with a copy that waits for all "
                "queued GPU work.",
                "Use a slice, or make the index a GPU tensor once and reuse it.",
            )
        return Advice(
            "torch.tensor(..., device=...) uploads Python values, with a copy that waits for all queued GPU work.",
            "Create it once (register_buffer in a module), or on the GPU with torch.full or torch.arange. If the "
            "values change each step, upload them from pinned memory with non_blocking=True.",
        )
