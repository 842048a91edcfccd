"""cuDNN's attention, which makes a plan for each new shape."""

from syncscope.fixes.recipe import Example, Recipe

_ATTEND = "q = x[: 64 + step].view(1, -1, 4, 64).transpose(1, 2).bfloat16()\ny = scaled_dot_product_attention(q, q, q)"

CUDNN_ATTENTION_OFF = Recipe(
    kind="cudnn-attention-off",
    sentence=(
        "Call `torch.backends.cuda.enable_cudnn_sdp(False)` once at the start: the other fused attention kernels need "
        "no plan. Or pad every batch to one of a few lengths (pad_to_multiple_of=64)."
    ),
    owner="setting",
    gives_up="The last bits of attention's results differ.",
    example=Example(
        setup="from torch.nn.functional import scaled_dot_product_attention",
        once="torch.backends.cuda.enable_cudnn_sdp(False)",
        before=_ATTEND,
        after=_ATTEND,
        result="y",
    ),
)
