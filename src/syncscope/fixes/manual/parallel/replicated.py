"""Fixes for ranks that each hold the whole model."""

from syncscope.fixes.manual.parallel import EACH_PASS, RANKS, UNDER_NO_SYNC, accumulating, wrapping
from syncscope.fixes.recipe import Example, Recipe

_IMPORT = "from torch.nn.parallel import DistributedDataParallel\n"
_WRAP = "model = DistributedDataParallel(build_model())"

NO_SYNC = Recipe(
    kind="no-sync",
    sentence="Run all passes but the last under `model.no_sync()`. The forward pass must be inside it too.",
    example=accumulating(_IMPORT + _WRAP, UNDER_NO_SYNC),
)

REDUCE_ONCE = Recipe(
    kind="reduce-once",
    sentence="Let the gradients add up on each rank, and reduce them once, after the last pass.",
)

COMPRESS = Recipe(
    kind="compress-gradients",
    sentence="Send the gradients as bf16: `model.register_comm_hook(None, bf16_compress_hook)`.",
    gives_up="This rounds the gradients to 7 bits of mantissa instead of 23.",
    example=wrapping(
        _IMPORT + "assert torch.cuda.is_available()  # DDP refuses this hook without NCCL.",
        _WRAP,
        "from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import bf16_compress_hook\n\n"
        f"{_WRAP}\nmodel.register_comm_hook(None, bf16_compress_hook)",
    ),
)

SMALLER_BUCKETS = Recipe(
    kind="smaller-buckets",
    sentence=(
        "Pass `bucket_cap_mb={megabytes}` to `DistributedDataParallel`, so that more gradients are sent while the "
        "backward pass runs. A bucket cannot be smaller than one parameter."
    ),
    defaults={"megabytes": "1"},
    example=wrapping(_IMPORT, _WRAP, "model = DistributedDataParallel(build_model(), bucket_cap_mb=1)"),
)

OVERLAP_WITH_DDP = Recipe(
    kind="overlap-with-ddp",
    sentence=(
        "Wrap the model in `DistributedDataParallel`, and remove your own reduction. DDP sends each bucket of "
        "gradients while the backward pass goes on."
    ),
    example=Example(
        setup=RANKS + _IMPORT + "model = build_model()",
        once="model = DistributedDataParallel(model)",
        before=(
            "loss_of(model(x)).backward()\nfor each in model.parameters():\n"
            "    distributed.all_reduce(each.grad)\n    each.grad /= ranks"
        ),
        after="loss_of(model(x)).backward()",
        result="updated(model)",
    ),
)

LARGER_BATCH = Recipe(
    kind="larger-batch",
    sentence=(
        "Double each rank's batch, in one pass. The communication stays the same for twice the samples, so the "
        "speedup is in throughput."
    ),
    gives_up="A larger batch takes more memory, and may need another learning rate.",
    example=Example(
        setup=RANKS + _IMPORT + _WRAP,
        before=EACH_PASS.replace("chunk(4)", "chunk(2)"),
        after="(2 * loss_of(model(x))).backward()",
        result="updated(model)",
    ),
)

USE_NCCL = Recipe(
    kind="use-nccl",
    sentence="Use the nccl backend, with one GPU for each rank. gloo moves GPU tensors through the host.",
)

CHECK_THE_LINK = Recipe(
    kind="check-the-link",
    sentence=(
        "The fix depends on what these collectives are for, which the trace does not show. Run once with "
        "NCCL_DEBUG=INFO, and check that NCCL uses NVLink or InfiniBand and not sockets."
    ),
)
