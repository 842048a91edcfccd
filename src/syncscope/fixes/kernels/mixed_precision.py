"""Products in bfloat16, where the GPU has it."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.program import frameworks, models
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.settings import Value

_AUTOCAST = 'with torch.autocast("cuda", torch.bfloat16):'
_FEWER_BITS = (
    "This changes the numbers: the model computes with 7 bits of mantissa instead of 23. The weights stay float32."
)
_FEWEST_PARAMETERS = 1_000_000  # A smaller model's kernels are too short to gain, and the casts add launches.
_SWITCHES: dict[str, tuple[str, Value]] = {
    "lightning": ("precision", "bf16-mixed"),
    "fabric": ("precision", "bf16-mixed"),
    "training-arguments": ("bf16", True),
    "accelerator": ("mixed_precision", "bf16"),
}

AUTOCAST_BF16 = Recipe(
    kind="autocast-bf16",
    sentence=(
        f"Call the model under `{_AUTOCAST}`, and leave the backward pass outside. It needs no gradient scaler, "
        "except for an LSTM, GRU or RNN, which autocast runs in float16 even so. "
        'Lightning takes precision="bf16-mixed", and Trainer bf16=True.'
    ),
    gives_up=_FEWER_BITS,
    example=Example(
        setup='model = torch.nn.Linear(256, 256).to("cuda")',
        before="y = model(x)",
        after=f"{_AUTOCAST}\n    y = model(x).float()",
        result="y",
    ),
)


def _write(request: Request) -> Change:
    uses = models.on_gpu(request) if request.finding else models.with_long_kernels(request)
    if not request.known.environment.bf16:
        raise DeclinedError("this GPU has no bfloat16")
    if any(any(call.autocast) or model.dtypes != ("float32",) or "fsdp" in model.wrappers for model, call in uses):
        raise DeclinedError("the model does not compute in plain float32")
    if request.finding is None and max(each.model.parameters for each in uses) < _FEWEST_PARAMETERS:
        raise DeclinedError("the model is too small to gain")
    if any(each.origin.type.endswith(".BCELoss") for each in request.known.models):
        raise DeclinedError("BCELoss takes probabilities, which bfloat16 rounds to 1; use BCEWithLogitsLoss first")
    if any(models.is_recurrent(model) and True in call.grad_enabled for model, call in uses):
        raise DeclinedError("autocast runs recurrent layers in float16, where small gradients vanish without a scaler")
    change = Change("Compute in bfloat16", [], _FEWER_BITS, may_cost=True, error_words=("BFloat16",))
    change.redraws = any(each.model.is_random for each in uses)  # Dropout's kernel deals its numbers out by the type.
    if kind := next((kind for kind in _SWITCHES if frameworks.find(request, kind)), None):
        frameworks.set_switch(change, request, kind, *_SWITCHES[kind])
        return change
    for use in uses:
        call = models.call_of(request, use)
        statement, output = syntax.statement_of(call), use.call.output
        if not isinstance(statement, ast.Assign | ast.AnnAssign | ast.Return) or ".backward(" in ast.unparse(statement):
            raise DeclinedError(f"line {call.lineno} does more than the forward pass")
        change.edits += [*editing.importing(call, "torch"), editing.enclose(_AUTOCAST, statement)]
        if output and output.dtype == "float32":
            change.edits.append(editing.replace(call, call, ".float()"))
        elif output and not any(each.shape == () for each in output.items.values()):
            # Inside autocast, a loss is computed in float32. Outside, it would be bfloat16 too.
            raise DeclinedError(f"line {call.lineno} gets several tensors, and the loss is computed from them later")
        else:
            change.doubt("Outputs other than the loss are bfloat16, which NumPy does not take.")
    return change


WRITER = Writer(_write, [AUTOCAST_BF16], unasked=True)
