from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints

_KEEP_MASK = "Keep the shape fixed: torch.where(mask, x, 0), masked_fill, or (x * mask).sum() / mask.sum() for a mean."
_FIXES = {
    "repeat_interleave": "Pass output_size= to repeat_interleave.",
    "one_hot": "Pass num_classes= to one_hot.",
    "bincount": "Count into a fixed number of bins with scatter_add_.",
    "histc": "Pass min= and max= to histc.",
    "unique": "Do it in the data loader, on the CPU; or sort and compare neighbours, which keeps the shape.",
    "masked_select": _KEEP_MASK,
    "index": _KEEP_MASK,
    "nonzero": "Use torch.nonzero_static(mask, size=N), or keep the mask and use torch.where(mask, a, b).",
}


class DataDependentShape(SyncRule):
    """The host allocates every result, so it has to know the size. For `nonzero`, `x[mask]`, `masked_select`,
    one-argument `where`, `unique`, `bincount` and `repeat_interleave`, the size depends on the values, and the host
    waits for the GPU to count them.

    Keep shapes fixed and carry the mask along, or tell the operator the size.
    """

    name = "data-dependent-shape"
    title = "A result's shape depends on GPU data"
    drops_copy = True
    setup = f"{SyncRule.setup}\nmask = x > 0"
    before = "mean = x[mask].mean()"
    after = "mean = (x * mask).sum() / mask.sum()"

    def matches(self, site: Site) -> bool:
        return not site.uploads and site.within(*(_FIXES.keys() - {"index"}), "_unique")

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        key = next(
            key for op in site.place.ops for key in _FIXES if op.removeprefix("aten::").lstrip("_").startswith(key)
        )
        subject = "Indexing with a boolean mask" if key == "index" else site.op
        return Advice(
            f"{subject} gives a result whose size depends on the data, so the host waits for the GPU to count.",
            _FIXES[key],
        )
