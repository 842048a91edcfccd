"""TF32 tensor cores for float32 products."""

from syncscope.fixes.recipe import Example, Recipe

ALLOW_TF32 = Recipe(
    kind="allow-tf32",
    sentence='Call `torch.set_float32_matmul_precision("high")` once at the start, so that they use TF32 tensor cores.',
    owner="setting",
    gives_up="This changes the numbers: the products' inputs are rounded to 10 bits of mantissa, from 23.",
    example=Example(
        once='torch.set_float32_matmul_precision("high")', before="y = x @ x / 16", after="y = x @ x / 16", result="y"
    ),
)
