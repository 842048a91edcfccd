"""Fixes for FSDP2 and FSDP 1."""

from syncscope.fixes.manual.parallel import (
    ALL_GRADIENTS,
    ALL_WEIGHTS,
    UNDER_NO_SYNC,
    accumulating,
    wrapping,
)
from syncscope.fixes.recipe import Example, Recipe

_IMPORTS = (
    "from torch.distributed.fsdp import BackwardPrefetch, MixedPrecision, MixedPrecisionPolicy, ShardingStrategy\n"
    "from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard\n"
    "from torch.distributed.fsdp.wrap import ModuleWrapPolicy\n"
    'blocks, device = ModuleWrapPolicy([Block]), torch.zeros(1, device="cuda").device\n'
)
_BF16 = "This changes the numbers: the model computes in bf16, and its gradients are rounded."
_PER_MACHINE = "Each machine holds the whole model, which takes more memory."
_PREFETCHED = "The weights of more blocks are in memory at once."


def _fully_shard(arguments: str = "", mesh: str = "mesh") -> str:
    return f"model = build_model()\nfor part in [*model, model]:\n    fully_shard(part, mesh={mesh}{arguments})"


def _fsdp1(arguments: str = "") -> str:
    more = f"\n    {arguments}," * bool(arguments)
    return f"model = FullyShardedDataParallel(\n    build_model(), auto_wrap_policy=blocks, device_id=device,{more}\n)"


def _by_pass(setting: str) -> str:
    return (
        "for number, part in enumerate(x.chunk(4), start=1):\n    is_last = number == 4\n"
        f"    model.{setting}(is_last)\n    loss_of(model(part)).backward()"
    )


def _rewrapped(before: str, after: str) -> Example:
    return wrapping(_IMPORTS, before, after)


_BY_MACHINE = (
    "machines = ranks // gpus_in_a_machine\n"
    'by_machine = init_device_mesh("cuda", (machines, gpus_in_a_machine), mesh_dim_names=("replicate", "shard"))\n'
)
_IN_A_MACHINE = "If the group spans machines, shard inside each machine and replicate between them: "

FSDP2_SYNC_LAST = Recipe(
    kind="fsdp2-sync-last",
    sentence=(
        "Call `model.set_requires_gradient_sync(is_last)` before each pass, so that only the last one reduces the "
        "gradients."
    ),
    gives_up=ALL_GRADIENTS,
    example=accumulating(_IMPORTS + _fully_shard(), _by_pass("set_requires_gradient_sync")),
)
FSDP2_KEEP = Recipe(
    kind="fsdp2-keep-weights",
    sentence="Pass `reshard_after_forward=False` to each `fully_shard`.",
    gives_up=ALL_WEIGHTS,
    example=_rewrapped(_fully_shard(), _fully_shard(", reshard_after_forward=False")),
)
FSDP2_KEEP_BETWEEN_PASSES = Recipe(
    kind="fsdp2-keep-between-passes",
    sentence=(
        "Call `model.set_reshard_after_forward(False)` once, and `model.set_reshard_after_backward(is_last)` before "
        "each pass."
    ),
    gives_up=ALL_WEIGHTS,
    example=accumulating(
        _IMPORTS + _fully_shard(), _by_pass("set_reshard_after_backward"), "model.set_reshard_after_forward(False)"
    ),
)
FSDP2_BY_BLOCK = Recipe(
    kind="fsdp2-by-block",
    sentence=(
        "Call `fully_shard` on each block, and then on the model. Pass `reshard_after_forward=False`, so that the "
        "weights are still gathered only once."
    ),
    example=_rewrapped("model = fully_shard(build_model(), mesh=mesh)", _fully_shard(", reshard_after_forward=False")),
)
FSDP2_PREFETCH = Recipe(
    kind="fsdp2-prefetch",
    sentence=(
        "Give each block the next two with `set_modules_to_forward_prefetch`, and the two before it with "
        "`set_modules_to_backward_prefetch`."
    ),
    gives_up=_PREFETCHED,
    example=_rewrapped(
        _fully_shard(),
        f"{_fully_shard()}\nblocks = list(model)\nfor at, block in enumerate(blocks):\n"
        "    block.set_modules_to_forward_prefetch(blocks[at + 1 : at + 3])\n"
        "    block.set_modules_to_backward_prefetch(blocks[:at][::-1][:2])",
    ),
)
FSDP2_BF16 = Recipe(
    kind="fsdp2-bf16",
    sentence=(
        "Gather and reduce in bf16: pass `mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16)` to each "
        "`fully_shard`."
    ),
    gives_up=_BF16,
    example=_rewrapped(_fully_shard(), _fully_shard(", mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16)")),
)
FSDP2_HYBRID = Recipe(
    kind="fsdp2-hybrid",
    sentence=_IN_A_MACHINE + "give `fully_shard` a mesh of the shape `(machines, gpus_in_a_machine)`.",
    gives_up=_PER_MACHINE,
    example=wrapping(
        _IMPORTS + "gpus_in_a_machine = ranks", _fully_shard(), _BY_MACHINE + _fully_shard(mesh="by_machine")
    ),
)

FSDP1_NO_SYNC = Recipe(
    kind="fsdp1-no-sync",
    sentence="Run all passes but the last under `model.no_sync()`, on the outermost wrapper.",
    gives_up=ALL_GRADIENTS,
    example=accumulating(_IMPORTS + _fsdp1(), UNDER_NO_SYNC),
)
FSDP1_KEEP = Recipe(
    kind="fsdp1-keep-weights",
    sentence="Pass `sharding_strategy=ShardingStrategy.{strategy}` to `FullyShardedDataParallel`.",
    defaults={"strategy": "SHARD_GRAD_OP"},
    gives_up=ALL_WEIGHTS,
    example=_rewrapped(_fsdp1(), _fsdp1("sharding_strategy=ShardingStrategy.SHARD_GRAD_OP")),
)
FSDP1_BY_BLOCK = Recipe(
    kind="fsdp1-by-block",
    sentence=(
        "Wrap each block by itself: pass `auto_wrap_policy=ModuleWrapPolicy([Block])` with your block's class. With "
        "`ShardingStrategy.SHARD_GRAD_OP`, the weights are still gathered only once."
    ),
    example=_rewrapped(
        "model = FullyShardedDataParallel(build_model(), device_id=device)",
        _fsdp1("sharding_strategy=ShardingStrategy.SHARD_GRAD_OP").replace("=blocks", "=ModuleWrapPolicy([Block])"),
    ),
)
FSDP1_PREFETCH = Recipe(
    kind="fsdp1-prefetch",
    sentence=(
        "Pass `forward_prefetch=True` and `backward_prefetch=BackwardPrefetch.BACKWARD_PRE`. The blocks must run in "
        "the same order in every step."
    ),
    gives_up=_PREFETCHED,
    example=_rewrapped(
        _fsdp1("backward_prefetch=None"),
        _fsdp1("forward_prefetch=True, backward_prefetch=BackwardPrefetch.BACKWARD_PRE"),
    ),
)
FSDP1_BF16 = Recipe(
    kind="fsdp1-bf16",
    sentence="Gather and reduce in bf16: pass `mixed_precision=MixedPrecision(param_dtype=torch.bfloat16)`.",
    gives_up=_BF16,
    example=_rewrapped(_fsdp1(), _fsdp1("mixed_precision=MixedPrecision(param_dtype=torch.bfloat16)")),
)
FSDP1_HYBRID = Recipe(
    kind="fsdp1-hybrid",
    sentence=_IN_A_MACHINE
    + "pass `ShardingStrategy.HYBRID_SHARD`, and a `device_mesh` of the shape `(machines, gpus_in_a_machine)`.",
    gives_up=_PER_MACHINE,
    example=wrapping(
        _IMPORTS + "gpus_in_a_machine = ranks",
        _fsdp1(),
        _BY_MACHINE + _fsdp1("sharding_strategy=ShardingStrategy.HYBRID_SHARD, device_mesh=by_machine"),
    ),
)

KEEP_WEIGHTS = Recipe(
    kind="keep-weights",
    sentence="Tell the library that shards the model to keep the gathered weights until the backward pass has run.",
    gives_up=ALL_WEIGHTS,
)
