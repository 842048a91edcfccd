"""Attention that is written out becomes one fused kernel."""

from syncscope.fixes.recipe import Example, Recipe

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
