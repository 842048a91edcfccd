"""Fixes for the GPU's own time, and for updates that loop over parameters."""

from syncscope.advice.recipe import Example, Recipe

ALLOW_TF32 = Recipe(
    kind="allow-tf32",
    sentence='Call `torch.set_float32_matmul_precision("high")` once at the start, so that they use TF32 tensor cores.',
    owner="setting",
    gives_up="This changes the numbers: the products' inputs are rounded to 10 bits of mantissa, from 23.",
    example=Example(
        once='torch.set_float32_matmul_precision("high")', before="y = x @ x / 16", after="y = x @ x / 16", result="y"
    ),
)

CHANNELS_LAST = Recipe(
    kind="channels-last",
    sentence=(
        "Convert the model once, with `model.to(memory_format=torch.channels_last)`, and each batch of images with "
        "`.contiguous(memory_format=torch.channels_last)`. Replace any .view() of a feature map with .reshape()."
    ),
    gives_up="Other kernels run, so the last bits may differ.",
    example=Example(
        setup='model = torch.nn.Sequential(torch.nn.Conv2d(4, 8, 3), torch.nn.BatchNorm2d(8)).to("cuda")',
        once="model.to(memory_format=torch.channels_last)",
        before="y = model(x.view(4, 4, 64, 64))",
        after="y = model(x.view(4, 4, 64, 64).contiguous(memory_format=torch.channels_last))",
        result="y",
    ),
)

FUSE_ATTENTION = Recipe(
    kind="fuse-attention",
    sentence=(
        "Replace the two products and the softmax with `torch.nn.functional.scaled_dot_product_attention(q, k, v)`, "
        "which divides by the root of the head size itself; in its boolean mask, True means attend. In transformers, "
        'pass attn_implementation="sdpa".'
    ),
    gives_up="The attention weights are not returned, and rounding and dropout's random stream differ.",
    example=Example(
        before="q, k, v = x[:192].view(3, 1, 4, 64, 64)\ny = (q @ k.mT / 64**0.5).softmax(-1) @ v",
        after="q, k, v = x[:192].view(3, 1, 4, 64, 64)\ny = torch.nn.functional.scaled_dot_product_attention(q, k, v)",
        result="y",
    ),
)

FIT_FUSED_ATTENTION = Recipe(
    kind="fit-fused-attention",
    sentence=(
        "scaled_dot_product_attention fell back to its unfused form. Give it 4-D inputs (batch, head, position, "
        "channel) with a head size that is a multiple of 8, not in float64, and check that no sdpa_kernel() forbids "
        "the fused ones."
    ),
    gives_up="Rounding and dropout's random stream differ.",
    example=Example(
        setup="from torch.nn.functional import scaled_dot_product_attention",
        before="q = x.view(16, 64, 64)\ny = scaled_dot_product_attention(q, q, q)",
        after="q = x.view(1, 16, 64, 64)\ny = scaled_dot_product_attention(q, q, q)[0]",
        result="y",
    ),
)

_WEIGHTS = 'weights = [torch.ones(256, device="cuda", requires_grad=True) for _ in range(8)]'
_UPDATE = "(torch.stack(weights) * x[:8]).sum().backward()\noptimizer.step()\noptimizer.zero_grad()"


def _optimizer(kind: str, name: str, option: str, sentence: str) -> Recipe:
    return Recipe(
        kind=kind,
        sentence=sentence,
        defaults={"optimizer": name},
        owner="setting",
        gives_up="The last bits of each update may differ.",
        example=Example(
            setup=f"{_WEIGHTS}\noptimizer = torch.optim.{name}(weights, foreach=False)",
            once=f"optimizer = torch.optim.{name}(weights, {option})",
            before=_UPDATE,
            after=_UPDATE,
            result="weights",
        ),
    )


FUSE_OPTIMIZER = _optimizer(
    "fused-optimizer",
    "AdamW",
    "fused=True",
    "Create {optimizer} with `fused=True`, after the model is on the GPU, and pass no foreach=.",
)
FOREACH_OPTIMIZER = _optimizer(
    "foreach-optimizer",
    "RMSprop",
    "foreach=True",
    "Create {optimizer} with `foreach=True`. If it has no such option, write its update with torch._foreach_ calls.",
)

FOREACH_AVERAGE = Recipe(
    kind="foreach-average",
    sentence=(
        "Update all tensors in one call: `torch._foreach_lerp_(averages, weights, 1 - decay)`, on two lists that you "
        "make once, under torch.no_grad(). For another update, use its torch._foreach_ twin."
    ),
    gives_up="The last bits of the average may differ.",
    example=Example(
        setup='averages, decay = [torch.zeros(256, device="cuda") for _ in range(8)], 0.9',
        before=(
            "weights = list(x[:8])\nfor average, weight in zip(averages, weights):\n"
            "    average.mul_(decay).add_(weight, alpha=1 - decay)"
        ),
        after="weights = list(x[:8])\ntorch._foreach_lerp_(averages, weights, 1 - decay)",
        result="averages",
    ),
)
