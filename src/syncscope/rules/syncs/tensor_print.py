from collections.abc import Hashable

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import reads
from syncscope.trace import Ints


class TensorPrint(SyncRule):
    """Printing or logging a tensor reads from the GPU several times, because the formatter first inspects the values.
    The first read waits for all queued work.

    Print every N steps, or keep the tensors and print them after the loop.
    """

    name = "tensor-print"
    title = "A GPU tensor is printed"
    recipes = (reads.PRINT_LATER,)
    drops_copy = True

    def matches(self, site: Site) -> bool:
        return site.in_print or site.place.in_file("_tensor_str.py")

    def identity(self, site: Site) -> Hashable:
        frame = site.place.location
        return site.place.scopes, frame and (frame.file, frame.line)

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        return Advice(
            "print(), str() or a logger formats a GPU tensor, which reads it back to the host several times.",
            reads.PRINT_LATER(),
        )
