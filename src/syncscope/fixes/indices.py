"""An index that is uploaded at each use."""

from dataclasses import replace

from syncscope.fixes.recipe import Example, Recipe

INDEX_ON_GPU = Recipe(
    kind="index-on-gpu",
    sentence=(
        "Make the index a GPU tensor, once, where it is created: `torch.as_tensor({index}).pin_memory().to(device, "
        "non_blocking=True)`. A slice needs no upload at all."
    ),
    defaults={"index": "rows"},
    one_edit=True,
    example=Example(
        setup='rows, device = [0, 2, 5], "cuda"',
        once="rows = torch.as_tensor(rows).pin_memory().to(device, non_blocking=True)",
        before="y = x[rows]",
        after="y = x[rows]",
        result="y",
    ),
)
SOME_INDEX_ON_GPU = replace(INDEX_ON_GPU, kind="some-index-on-gpu", one_edit=False)
