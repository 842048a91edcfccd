from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import shapes
from syncscope.trace import Ints

_RECIPES = {
    "index": shapes.KEEP_MASK,
    "masked_select": shapes.KEEP_MASK,
    "nonzero": shapes.STATIC_NONZERO,
    "repeat_interleave": shapes.GIVE_OUTPUT_SIZE,
    "one_hot": shapes.GIVE_CLASS_COUNT,
    "bincount": shapes.COUNT_IN_FIXED_BINS,
    "histc": shapes.GIVE_HISTOGRAM_RANGE,
    "unique": shapes.SORT_FOR_UNIQUE,
}


class DataDependentShape(SyncRule):
    """The host allocates every result, so it has to know the size. For `nonzero`, `x[mask]`, `masked_select`,
    one-argument `where`, `unique`, `bincount` and `repeat_interleave`, the size depends on the values, and the host
    waits for the GPU to count them.

    Keep shapes fixed and use the mask, or tell the operator the size.
    """

    name = "data-dependent-shape"
    title = "A result's shape depends on GPU data"
    recipes = (*_RECIPES.values(), shapes.ASSIGN_WITH_WHERE)
    drops_copy = True

    def matches(self, site: Site) -> bool:
        return not site.uploads and site.within(*(_RECIPES.keys() - {"index"}), "_unique")

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        key = next(
            key for op in site.place.ops for key in _RECIPES if op.removeprefix("aten::").lstrip("_").startswith(key)
        )
        fix = _RECIPES[key]()
        if key == "index":
            fix = site.line.for_mask() or (shapes.ASSIGN_WITH_WHERE() if site.within("index_put") else fix)
        subject = "Indexing with a boolean mask" if key == "index" else site.op
        return Advice(
            f"{subject} gives a result whose size depends on the data, so the host waits for the GPU to count.", fix
        )
