from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import no_remedy, reads
from syncscope.trace import Ints

_UNCHECKED = {"inv": "inv", "inverse": "inv", "cholesky": "cholesky", "solve": "solve"} | {
    name: name for name in ("lu_factor", "ldl_factor")
}


class LinalgCheck(SyncRule):
    """`torch.linalg.inv`, `cholesky`, `solve` and similar functions raise an error for a singular matrix. For that,
    they read a status code from the GPU after every call.

    The `_ex` variants return the code as a tensor and do not wait. Check it when you log.
    """

    name = "linalg-check"
    title = "A linear algebra call checks for errors"
    recipes = (reads.SKIP_LINALG_CHECK,)
    drops_copy = True

    def matches(self, site: Site) -> bool:
        return site.within("_linalg_", "linalg_") and not site.uploads

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        variant = _UNCHECKED.get((site.op or "").removeprefix("aten::").removeprefix("linalg_"))
        fix = (
            reads.SKIP_LINALG_CHECK(function=variant) if variant else no_remedy.INSIDE_OPERATOR(op=site.op or site.api)
        )
        return Advice(f"{site.op} reads its error code from the GPU, which waits for all queued work.", fix)
