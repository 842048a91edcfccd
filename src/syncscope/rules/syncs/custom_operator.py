from collections.abc import Hashable

from msgspec.structs import replace

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import no_remedy, shapes
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints, Role


class CustomOperator(SyncRule):
    """An operator from outside PyTorch, such as `torchvision::nms`, can wait for the GPU in its own C++ or CUDA code.
    Most often it needs the size of its result. No line of Python shows that.

    Only its author can remove the wait. Look for a variant with a fixed output size, or call it once on a whole batch,
    as this code does with one of PyTorch's own.
    """

    name = "custom-operator"
    title = "A custom operator has a sync inside"
    recipes = (shapes.CALL_ON_WHOLE_BATCH,)

    def matches(self, site: Site) -> bool:
        return site.custom_op is not None and site.kind != SyncKind.PIN

    def identity(self, site: Site) -> Hashable:
        return super().identity(replace(site, op=site.custom_op))

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        doing = {Role.TO_HOST: "reads something back from", Role.TO_DEVICE: "uploads something to"}.get(
            site.direction, "waits for"
        )
        through = f"in {site.op}" if site.op else f"with {site.api}"
        return Advice(
            f"{site.custom_op} {doing} the GPU {through}, so the host stops until the work queued before it is done.",
            no_remedy.INSIDE_OPERATOR(op=site.custom_op or ""),
        )
