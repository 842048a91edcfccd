"""Fixes for DeepSpeed's ZeRO."""

from syncscope.fixes.manual.parallel import ALL_GRADIENTS, ALL_WEIGHTS, RANKS
from syncscope.fixes.recipe import Example, Recipe

_ENGINE = """\
import deepspeed

def output_with(zero_optimization, **batches):
    config = {"gradient_accumulation_steps": 4, "train_micro_batch_size_per_gpu": 64} | batches
    config |= {"zero_allow_untested_optimizer": True, "zero_optimization": zero_optimization}
    model = build_model()
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), 1.0), config=config)[0]
    for part in x.chunk(config["gradient_accumulation_steps"]):
        engine.backward(loss_of(engine(part)))
        engine.step()
    return engine(x).detach()
"""


def _configured(before: str, after: str) -> Example:
    return Example(
        setup=RANKS + _ENGINE,
        before=f"zero_optimization = {{{before}}}",
        after=f"zero_optimization = {{{after}}}",
        result="output_with(zero_optimization)",
    )


ZERO_STAGE_1 = Recipe(
    kind="zero-stage-1",
    sentence='In DeepSpeed, set `"stage": 1` under `zero_optimization`. Stage 1 reduces only after the last pass.',
    gives_up=ALL_GRADIENTS,
    example=_configured('"stage": 2', '"stage": 1'),
)
ZERO_FEWER_PASSES = Recipe(
    kind="zero-fewer-passes",
    sentence=(
        "Stage 3 cannot delay the reduction. Halve `gradient_accumulation_steps`, and double "
        "`train_micro_batch_size_per_gpu`."
    ),
    gives_up="The activations of a pass take twice the memory.",
    example=Example(
        setup=RANKS + _ENGINE,
        before='batches = {"gradient_accumulation_steps": 4, "train_micro_batch_size_per_gpu": 64}',
        after='batches = {"gradient_accumulation_steps": 2, "train_micro_batch_size_per_gpu": 128}',
        result='output_with({"stage": 3}, **batches)',
    ),
)
ZERO_KEEP = Recipe(
    kind="zero-keep-weights",
    sentence=(
        "Under `zero_optimization`, raise `stage3_max_reuse_distance` and `stage3_max_live_parameters` to twice the "
        "number of parameters."
    ),
    gives_up=ALL_WEIGHTS,
    example=_configured(
        '"stage": 3, "stage3_max_reuse_distance": 0',
        '"stage": 3, "stage3_max_reuse_distance": 14e9, "stage3_max_live_parameters": 14e9',
    ),
)
ZERO_OVERLAP = Recipe(
    kind="zero-overlap",
    sentence=(
        'In DeepSpeed, set `"overlap_comm": True` under `zero_optimization`. Set `reduce_bucket_size` to a quarter of '
        "the number of parameters, or less."
    ),
    gives_up="The buffers for the reduction take more memory.",
    example=_configured('"stage": 2', '"stage": 2, "overlap_comm": True, "reduce_bucket_size": 70_000'),
)
ZERO_PREFETCH = Recipe(
    kind="zero-prefetch",
    sentence=(
        'Under `zero_optimization`, set `"overlap_comm": True`, and raise `stage3_prefetch_bucket_size` to the '
        "parameters of two blocks."
    ),
    gives_up="The weights of more blocks are in memory at once.",
    example=_configured(
        '"stage": 3, "overlap_comm": False', '"stage": 3, "overlap_comm": True, "stage3_prefetch_bucket_size": 5e8'
    ),
)
ZERO_HYBRID = Recipe(
    kind="zero-hybrid",
    sentence=(
        "If the group spans machines, keep a copy of the weights inside each machine: under `zero_optimization`, set "
        "`zero_hpz_partition_size` to the GPUs in a machine."
    ),
    gives_up="Each machine holds all weights, which takes more memory.",
    example=_configured('"stage": 3', '"stage": 3, "zero_hpz_partition_size": ranks'),
)
