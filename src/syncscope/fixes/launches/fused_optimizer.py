"""An optimizer that updates all parameters at once."""

import ast

from msgspec.structs import replace

from syncscope.fixes.change import Change
from syncscope.fixes.program import arguments, devices, frameworks
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.recorded.facts import Optimizer
from syncscope.source import editing, scopes, syntax
from syncscope.source.edits import DeclinedError

_ROUNDING = "The last bits of each update may differ."
_OLD_CHECKPOINTS = "Under a gradient scaler, resuming a checkpoint that was saved without fused=True can crash."
_WEIGHTS = 'weights = [torch.ones(256, device="cuda", requires_grad=True) for _ in range(8)]'
_UPDATE = "(torch.stack(weights) * x[:8]).sum().backward()\noptimizer.step()\noptimizer.zero_grad()"


def _optimizer(kind: str, name: str, option: str, sentence: str) -> Recipe:
    return Recipe(
        kind=kind,
        sentence=sentence,
        defaults={"optimizer": name},
        owner="setting",
        gives_up=_ROUNDING,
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
FUSE_SGD = replace(
    FUSE_OPTIMIZER,
    gives_up=f"{_ROUNDING} It needs torch 2.3. With momentum under a gradient scaler, it can corrupt the weights.",
)
FOREACH_OPTIMIZER = _optimizer(
    "foreach-optimizer",
    "RMSprop",
    "foreach=True",
    "Create {optimizer} with `foreach=True`. If it has no such option, write its update with torch._foreach_ calls.",
)


_SCALER = (
    'weight = torch.ones(256, device="cuda", requires_grad=True)\nscaler = torch.amp.GradScaler("cuda")\n'
    "optimizer = torch.optim.AdamW([weight])"
)
_SCALED_STEP = (
    "scaler.scale((x * weight).square().mean()).backward()\nscaler.step(optimizer)\nscaler.update()\n"
    "optimizer.zero_grad()"
)

FUSE_FOR_SCALER = Recipe(
    kind="fused-optimizer",
    sentence=(
        "Create the optimizer with `fused=True` (Adam, AdamW, or SGD with no momentum), or autocast to bfloat16 and "
        "drop the scaler."
    ),
    owner="setting",
    gives_up=f"{_ROUNDING} {_OLD_CHECKPOINTS} Lightning refuses it together with gradient_clip_val.",
    one_edit=True,
    example=Example(
        setup=_SCALER,
        once="optimizer = torch.optim.AdamW([weight], fused=True)",
        before=_SCALED_STEP,
        after=_SCALED_STEP,
        result="weight",
    ),
)
FUSE_FOR_FP16 = replace(
    FUSE_FOR_SCALER,
    sentence=(
        "Create the optimizer with `fused=True` (Adam, AdamW, or SGD with no momentum). Trainer takes "
        'optim="adamw_torch_fused". This GPU needs the scaler for 16 bits.'
    ),
)


FUSABLE = ("Adam", "AdamW", "SGD")
_FIRST_FUSED = {"Adam": "2.0", "AdamW": "2.0", "SGD": "2.3"}
_LIGHTNING_REFUSES = "Lightning refuses to clip gradients for a fused optimizer in mixed precision"
_UNSET_MOMENTUM = "fused SGD with momentum corrupts the weights if the gradient scaler skips the first step"
_FUSED_EVERYWHERE = "2.5"  # Before, only CUDA has the kernels.
_LOOPING = (*FUSABLE, "RMSprop", "Adadelta", "Adagrad", "Adamax", "NAdam", "RAdam", "Rprop", "ASGD")


def _write_fused(request: Request) -> Change:
    change = Change("Fuse the optimizer", [], _ROUNDING)
    if request.finding is None and request.known.environment.device != "cuda":
        raise DeclinedError("the model is not on a GPU")
    for name, maker, seen in _optimizers(request, FUSABLE):
        request.need("torch", _FIRST_FUSED[name])
        if seen and seen.defaults.get("fused"):
            continue
        if seen:
            _check(change, request, name, seen)
        else:
            _check_by_source(change, request, name, maker.call)
        if maker.through == "transformers":
            frameworks.set_switch(change, request, "training-arguments", "optim", "adamw_torch_fused")
            continue
        if syntax.keyword(maker.call, "foreach") or "foreach" in (maker.arguments or {}):
            arguments.set_argument(change, request, maker, "foreach", None)
        if request.has("torch", _FUSED_EVERYWHERE):
            arguments.set_argument(change, request, maker, "fused", True)
        elif syntax.has_unpacking(maker.call) or maker.through:
            request.need("torch", _FUSED_EVERYWHERE)
        else:
            change.edits += editing.importing(maker.call, "torch")
            change.edits += editing.set_keyword(maker.call, "fused", devices.ON_CUDA)
    return change


def _check(change: Change, request: Request, name: str, seen: Optimizer) -> None:
    if seen.sparse_gradients or seen.defaults.get("differentiable") or not all("float" in each for each in seen.dtypes):
        raise DeclinedError("a fused optimizer takes only dense gradients of real numbers")
    if seen.devices != seen.devices_when_made and not request.has("torch", _FUSED_EVERYWHERE):
        raise DeclinedError("the optimizer is made before the model is on the GPU")
    if seen.origin.through == "transformers" and name != "AdamW":
        raise DeclinedError(f"Trainer has no fused {name}")
    lightning = frameworks.find(request, "lightning")
    if (
        lightning
        and lightning.settings.get("gradient_clip_val")
        and "mixed" in str(lightning.settings.get("precision"))
    ):
        raise DeclinedError(_LIGHTNING_REFUSES)
    if seen.scaled and name == "SGD" and seen.defaults.get("momentum"):
        raise DeclinedError(_UNSET_MOMENTUM)
    if seen.scaled:
        change.doubt(_OLD_CHECKPOINTS, display_only=bool(seen.origin.resumed))


def _check_by_source(change: Change, request: Request, name: str, call: ast.Call) -> None:
    if any(request.sources("gradient_clip_val")):
        change.doubt(f"{_LIGHTNING_REFUSES}.")
    if any(request.sources("GradScaler|16-mixed")) or "grad-scaler" in request.parameters.get("entry", ""):
        if name == "SGD" and (len(call.args) > 2 or syntax.keyword(call, "momentum")):
            raise DeclinedError(_UNSET_MOMENTUM)
        change.doubt(_OLD_CHECKPOINTS)


def _write_foreach(request: Request) -> Change:
    change = Change("Update all parameters at once", [], _ROUNDING)
    for _, maker, seen in _optimizers(request, _LOOPING):
        if not syntax.keyword(maker.call, "fused") and not (seen and seen.defaults.get("fused")):
            arguments.set_argument(change, request, maker, "foreach", True)
    return change


def _optimizers(request: Request, able: tuple[str, ...]) -> list[tuple[str, arguments.Maker, Optimizer | None]]:
    """Of torch's own classes. Without facts, those that the source makes by name."""
    found: list[tuple[str, arguments.Maker, Optimizer | None]] = []
    for seen in request.facts.optimizers if request.facts else ():
        if seen.origin.type.startswith("torch.optim.") and (name := seen.origin.type.rpartition(".")[2]) in able:
            found.append((name, arguments.maker_of(request, seen.origin), seen))
    for file in () if request.facts else request.sources("|".join(able)):
        for call in file.calls:
            module, _, name = scopes.name_of(call).rpartition(".")
            if module == "torch.optim" and name in able and request.parameters.get("optimizer", name) == name:
                found.append((name, arguments.Maker(call), None))
    if not found and request.facts is None:
        raise DeclinedError("this recording does not say where the optimizer is made; record it with syncscope run")
    if not found:
        raise DeclinedError(f"the project is not seen to create torch's {', '.join(able[:2])} or {able[2]}")
    return found


_SCALERS = ("torch/grad-scaler", "torch/tensor-rate", "lightning/grad-scaler", "transformers/grad-scaler")
WRITER = Writer(_write_fused, [FUSE_OPTIMIZER], _SCALERS, unasked=True)
FOREACH_WRITER = Writer(_write_foreach, [FOREACH_OPTIMIZER])
