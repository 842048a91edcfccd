"""A number that is only summed, listed or logged stays on the GPU until it is used."""

from syncscope.fixes.recipe import Example, Recipe

_SUM = Example(
    setup="total = 0.0",
    before="loss = x.square().mean().bfloat16()\ntotal += loss.item()",
    after="loss = x.square().mean().bfloat16()\ntotal += loss.detach().double()",
    finish="total = float(total)",
    result="total",
)

RUNNING_SUM = Recipe(
    kind="sum-on-gpu",
    sentence=(
        "Add on the GPU: `{line}`, and call `float({total})` where you print it. The .double() matters: a sum in 16 "
        "bits soon stops growing."
    ),
    defaults={"line": "total += loss.detach().double()", "total": "total"},
    example=_SUM,
)

DEFER_READ = Recipe(
    kind="defer-read",
    sentence=(
        "If you log this value, keep it on the GPU (`total += loss.detach().double()`) and read the total every N "
        "steps. If it is a size or an index, keep it as a Python number from the start."
    ),
    example=_SUM,
)

COLLECT_VALUES = Recipe(
    kind="collect-on-gpu",
    sentence=(
        "Collect tensors: `{line}`. Where you need the numbers, read them at once: `torch.stack({values}).tolist()`."
    ),
    defaults={"line": "losses.append(loss.detach().clone())", "values": "losses"},
    example=Example(
        setup="losses = []",
        before="loss = x.mean()\nlosses.append(loss.item())",
        after="loss = x.mean()\nlosses.append(loss.detach().clone())",
        finish="losses = torch.stack(losses).tolist()",
        result="losses",
    ),
)
