"""`empty_cache()` in the loop."""

from syncscope.fixes.recipe import Example, Recipe

KEEP_THE_CACHE = Recipe(
    kind="remove-empty-cache",
    sentence=(
        "Take empty_cache() out of the loop: it frees nothing that PyTorch could not reuse. If you added it against "
        "running out of memory, {instead}."
    ),
    defaults={"instead": "set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True instead"},
    example=Example(
        before="y = x.repeat(1024, 1).sum()\ntorch.cuda.empty_cache()",
        after="y = x.repeat(1024, 1).sum()",
        result="y",
    ),
)
