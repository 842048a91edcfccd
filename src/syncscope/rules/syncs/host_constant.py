from msgspec.structs import replace

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.syncs import constants, indices
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.rules.syncs.blocking_upload import BlockingUpload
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
    recipes = (constants.MAKE_CONSTANT_ONCE, indices.INDEX_ON_GPU)
    drops_copy = True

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
        indexes = site.following_op in ("aten::index", "aten::index_put_") and not site.place.builtin
        if site.within("index_put", "_index_put") and 0 < site.nbytes <= 8:
            return Advice(
                (
                    "Assigning a Python number through an index uploads it, with a copy that waits for all queued GPU "
                    "work."
                ),
                constants.MAKE_CONSTANT_ONCE(),
            )
        if site.within(*_INDEXING) or indexes:
            return Advice(
                "Indexing with a Python list, a number or a CPU tensor uploads it, with a copy that waits for all "
                "queued GPU work.",
                site.line.for_index() or indices.SOME_INDEX_ON_GPU(index="index"),
            )
        # The tensor that was built next is another one. Stored ids hold this rule's name, so the site stays here.
        if site.uploads and site.line.only_moves():
            return replace(BlockingUpload().advise(site, context, syncs), title=BlockingUpload.title)
        return Advice(
            "torch.tensor(..., device=...) uploads Python values, with a copy that waits for all queued GPU work.",
            constants.MAKE_CONSTANT_ONCE(),
        )
