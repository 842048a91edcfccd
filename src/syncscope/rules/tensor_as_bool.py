from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints


class TensorAsBool(SyncRule):
    """`if tensor:`, `while`, `assert`, `bool()`, `torch.equal` and Python's own `any()` must know a value before
    Python can go on, so the host waits for the GPU to compute it.

    Make the choice on the GPU with `torch.where`, `clamp` or `masked_fill`. Run a check that guards against rare
    faults every N steps, or hand it to `torch._assert_async`.
    """

    name = "tensor-as-bool"
    title = "Python branches on a GPU tensor"
    drops_copy = True
    before = "if x.norm() > 1:\n    x = x / x.norm()"
    after = "x = x / x.norm().clamp(min=1)"

    def matches(self, site: Site) -> bool:
        return site.op in ("aten::is_nonzero", "aten::equal", "aten::allclose")

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        subject = "An if, while, assert or bool() on a GPU tensor" if site.op == "aten::is_nonzero" else site.op
        return Advice(
            f"{subject} needs the answer in Python, so the host stops until all queued GPU work is done.",
            "Choose on the GPU with torch.where or clamp. If it is a check (for NaN, or the end of a sequence), make "
            "it every N steps, or use torch._assert_async.",
        )
