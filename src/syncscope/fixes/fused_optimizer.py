"""An optimizer that updates all parameters at once."""

from syncscope.fixes.recipe import Example, Recipe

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
    sentence="Create the optimizer with `fused=True` (Adam, AdamW, SGD), or autocast to bfloat16 and drop the scaler.",
    owner="setting",
    gives_up="The last bits of each update may differ. Lightning refuses it together with gradient_clip_val.",
    one_edit=True,
    example=Example(
        setup=_SCALER,
        once="optimizer = torch.optim.AdamW([weight], fused=True)",
        before=_SCALED_STEP,
        after=_SCALED_STEP,
        result="weight",
    ),
)
