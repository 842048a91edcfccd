from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints

_UNCHECKED = {"inv": "inv", "inverse": "inv", "cholesky": "cholesky", "solve": "solve"} | {
    name: name for name in ("lu_factor", "ldl_factor")
}


class LinalgCheck(SyncRule):
    """`torch.linalg.inv`, `cholesky`, `solve` and their kin raise an error for a singular matrix. To know whether to,
    they read a status code from the GPU after every call.

    The `_ex` variants return the code as a tensor and do not wait. Check it when you log.
    """

    name = "linalg-check"
    title = "A linear algebra call checks for errors"
    drops_copy = True
    setup = f'{SyncRule.setup}\nmatrix = x @ x.T + 256 * torch.eye(256, device="cuda")'
    before = "factor = torch.linalg.cholesky(matrix)"
    after = "factor, info = torch.linalg.cholesky_ex(matrix)"

    def matches(self, site: Site) -> bool:
        return site.within("_linalg_", "linalg_") and not site.uploads

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        variant = _UNCHECKED.get((site.op or "").removeprefix("aten::").removeprefix("linalg_"))
        fix = (
            f"Call torch.linalg.{variant}_ex, and check the info tensor that it returns only when you log."
            if variant
            else (
                "This operator has no variant without the check. Batch the matrices into one call, or call it less "
                "often."
            )
        )
        return Advice(f"{site.op} reads its error code from the GPU, which waits for all queued work.", fix)
