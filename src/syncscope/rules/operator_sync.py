from syncscope.graph.syncs import SyncKind
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints, Role


class OperatorSync(SyncRule):
    """Some operators and libraries wait for the GPU inside, to check an argument or to fetch a count. This rule takes
    every sync that no other explains, so it can name the operator and the call but not the reason.

    Look for an argument that switches a check off or supplies a size. `torch.distributions`, for one, validates its
    arguments unless you pass `validate_args=False`.
    """

    name = "operator-sync"
    title = "An operator waits for the GPU inside"
    setup = f"{SyncRule.setup}\nspread = x.abs() + 1"
    before = "sample = torch.distributions.Normal(x, spread).rsample()"
    after = "sample = torch.distributions.Normal(x, spread, validate_args=False).rsample()"

    def matches(self, site: Site) -> bool:
        return True

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        if site.kind == SyncKind.COPY and site.op in ("aten::to", "aten::copy_") and site.direction == Role.NONE:
            return Advice(
                f"{site.op} makes a blocking copy between host and GPU. The trace lacks the copy, and so its "
                "direction.",
                "Copy from or to pinned memory, with non_blocking=True.",
            )
        caller = site.op or next(reversed(site.place.ops), "The program")
        return Advice(
            f"{caller} waits for the GPU in {site.api}. The trace does not tell why.",
            "Look for an argument that switches off a check or gives a size, or call it less often.",
        )
