"""Fixes for a result whose size depends on the data."""

from syncscope.fixes.recipe import Example, Recipe

KEEP_MASK = Recipe(
    kind="keep-mask",
    sentence=(
        "Keep the shape fixed, and use the mask. For a mean: `keep = {mask}[(..., *[None] * ({x}.dim() - "
        "{mask}.dim()))].expand_as({x})`, then `torch.where(keep, {x}, 0).sum(dtype=torch.float64) / keep.sum()`. Do "
        "not multiply by the mask: a masked NaN would reach the result."
    ),
    defaults={"x": "x", "mask": "mask"},
    example=Example(
        setup='mask = torch.arange(256, device="cuda") % 2 == 0',
        before="mean = x[mask].mean()",
        after=(
            "keep = mask[(..., *[None] * (x.dim() - mask.dim()))].expand_as(x)\n"
            "mean = (torch.where(keep, x, 0).sum(dtype=torch.float64) / keep.sum()).to(x.dtype)"
        ),
        result="mean",
    ),
)

ASSIGN_WITH_WHERE = Recipe(
    kind="assign-with-where",
    sentence=(
        "Compute the new values for all elements, and choose: `{x} = torch.where({mask}, new, {x})`. The mask must "
        "broadcast against {x}, so a mask of rows needs [:, None]."
    ),
    defaults={"x": "y", "mask": "mask"},
    example=Example(
        before="y, mask = x.clone(), x > 0\ny[mask] = y[mask] * 2",
        after="y, mask = x.clone(), x > 0\nnew = y * 2\ny = torch.where(mask, new, y)",
        result="y",
    ),
)

STATIC_NONZERO = Recipe(
    kind="static-nonzero",
    sentence=(
        "Keep the mask and use torch.where(mask, a, b). If you need indices and know their maximum count, use "
        "`torch.nonzero_static(mask, size=N)`; it pads with -1, which you must not use as an index. On a GPU it needs "
        "torch 2.6."
    ),
    example=Example(
        before="mask = x[0] > 0\nrows = mask.nonzero()",
        after="mask, N = x[0] > 0, 256\nrows = torch.nonzero_static(mask, size=N)",
        result="rows[rows >= 0]",
    ),
)

GIVE_OUTPUT_SIZE = Recipe(
    kind="give-output-size",
    sentence="Pass the sum of the repeats to repeat_interleave, as `output_size=`.",
    example=Example(
        setup='repeats = torch.arange(4, device="cuda")',
        before="y = x[:4].repeat_interleave(repeats, dim=0)",
        after="y = x[:4].repeat_interleave(repeats, dim=0, output_size=6)",
        result="y",
    ),
)

GIVE_CLASS_COUNT = Recipe(
    kind="give-class-count",
    sentence="Pass `num_classes=` to one_hot.",
    example=Example(
        setup='labels = torch.arange(10, device="cuda")',
        before="y = torch.nn.functional.one_hot(labels)",
        after="y = torch.nn.functional.one_hot(labels, num_classes=10)",
        result="y",
    ),
)

COUNT_IN_FIXED_BINS = Recipe(
    kind="fixed-bins",
    sentence=(
        "Count into a fixed number of bins: `labels.new_zeros(bins).scatter_add_(0, labels, torch.ones_like(labels))`."
    ),
    example=Example(
        setup="bins = 256",
        before="labels = x.argmax(1)\ncounts = torch.bincount(labels, minlength=bins)",
        after="labels = x.argmax(1)\ncounts = labels.new_zeros(bins).scatter_add_(0, labels, torch.ones_like(labels))",
        result="counts",
    ),
)

GIVE_HISTOGRAM_RANGE = Recipe(
    kind="give-histogram-range",
    sentence="Pass `min=` and `max=` to histc.",
    gives_up="Bins that adapt to the data: values outside the range are not counted.",
    example=Example(
        before="counts = torch.histc(x.clamp(-1, 1), 8)",
        after="counts = torch.histc(x.clamp(-1, 1), 8, min=-1, max=1)",
        result="counts",
    ),
)

SORT_FOR_UNIQUE = Recipe(
    kind="sort-for-unique",
    sentence=(
        "Do it on the CPU before the upload. Or keep the shape: `ordered = values.sort().values`, and mark each first "
        "one with `torch.diff(ordered, prepend=ordered[:1] - 1) != 0`."
    ),
    example=Example(
        before="values = x.argmax(1)\nordered, is_first = values.unique(), ...",
        after=(
            "values = x.argmax(1)\nordered = values.sort().values\n"
            "is_first = torch.diff(ordered, prepend=ordered[:1] - 1) != 0"
        ),
        result="ordered[is_first]",
    ),
)

CALL_ON_WHOLE_BATCH = Recipe(
    kind="call-on-whole-batch",
    sentence="Call it once on the whole batch, not on each sample.",
    example=Example(
        before="kept = torch.cat([row.masked_select(row > 0) for row in x[:8]])",
        after="kept = x[:8].masked_select(x[:8] > 0)",
        result="kept",
    ),
)
