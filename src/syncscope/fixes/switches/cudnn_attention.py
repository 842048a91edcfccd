"""cuDNN's attention, which makes a plan for each new shape."""

import re

from syncscope.fixes.change import Change
from syncscope.fixes.program import switches
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source.edits import DeclinedError

_ATTEND = "q = x[: 64 + step].view(1, -1, 4, 64).transpose(1, 2).bfloat16()\ny = scaled_dot_product_attention(q, q, q)"

CUDNN_ATTENTION_OFF = Recipe(
    kind="cudnn-attention-off",
    sentence=(
        "Call `torch.backends.cuda.enable_cudnn_sdp(False)` once at the start: the other fused attention kernels need "
        "no plan. Or pad every batch to one of a few lengths (pad_to_multiple_of=64)."
    ),
    owner="setting",
    gives_up="The last bits of attention's results differ. The switch came with torch 2.3.",
    example=Example(
        setup="from torch.nn.functional import scaled_dot_product_attention",
        once="torch.backends.cuda.enable_cudnn_sdp(False)",
        before=_ATTEND,
        after=_ATTEND,
        result="y",
    ),
)


def _write(request: Request) -> Change:
    if request.finding is None and not _may_plan(request):
        raise DeclinedError("cuDNN's attention does not meet new shapes")
    request.need("torch", "2.3")
    if given := switches.values_given(request, "enable_cudnn_sdp"):
        raise DeclinedError(f"line {given[0].lineno} makes the program's own choice of attention kernels")
    gives_up = "The last bits of attention's results differ, and its dropout, if any, draws other random numbers."
    edits = switches.at_start(request, "torch.backends.cuda.enable_cudnn_sdp(False)")
    return Change("Turn cuDNN's attention off", edits, gives_up, redraws=True)


def _may_plan(request: Request) -> bool:
    """The few recorded steps may all have shapes that came before."""
    names = [each.name for each in (*request.report.top_kernels, *request.report.top_operators)]
    varies = any(call.input_shapes > 2 for model in request.known.models for call in model.calls)
    return varies and any(re.search("cudnn.*(sdpa|attention)", name) for name in names)


WRITER = Writer(_write, [CUDNN_ATTENTION_OFF], unasked=True)
