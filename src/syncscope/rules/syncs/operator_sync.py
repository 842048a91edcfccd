from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import no_remedy
from syncscope.fixes.syncs import argument_checks
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints, Role


class OperatorSync(SyncRule):
    """Some operators and libraries wait for the GPU inside, to check an argument or to fetch a count. This rule reports
    every sync that no other rule explains. It names the operator and the call, but not the reason.

    Look for an argument that switches a check off or supplies a size. `torch.distributions`, for example, validates its
    arguments unless you pass `validate_args=False`.
    """

    name = "operator-sync"
    title = "An operator has a sync inside"
    recipes = (argument_checks.SKIP_ARGUMENT_CHECKS,)

    def matches(self, site: Site) -> bool:
        return True

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        if site.kind == SyncKind.COPY and site.op in ("aten::to", "aten::copy_") and site.direction == Role.NONE:
            return Advice(
                f"{site.op} makes a blocking copy between host and GPU. The copy is not in the trace, so its "
                "direction is unknown.",
                no_remedy.UNKNOWN_DIRECTION(),
            )
        caller = site.op or next(reversed(site.place.ops), "the program")
        cause = f"The host waits for the GPU in {site.api}, called by {caller}. The trace does not tell why."
        return Advice(cause, no_remedy.INSIDE_OPERATOR(op=caller))
