"""Fixes for layers that are split over ranks."""

from syncscope.fixes.manual.parallel import wrapping
from syncscope.fixes.recipe import Recipe

_IMPORTS = (
    "from torch.distributed.tensor import Shard\n"
    "from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module\n"
    'plan = {"0": ColwiseParallel(), "1": RowwiseParallel(), "2": ColwiseParallel(), "3": RowwiseParallel()}\n'
    "size = max(ranks // 2, 1)\n"
)
_WHOLE_GROUP = "model = parallelize_module(build_model(), mesh, plan)"
_SMALLER_GROUP = wrapping(
    _IMPORTS,
    _WHOLE_GROUP,
    'groups = init_device_mesh("cuda", (ranks // size, size), mesh_dim_names=("data", "tensor"))\n'
    'model = parallelize_module(build_model(), groups["tensor"], plan)',
)
_LARGER_PART = "Each rank holds a larger part of the weights, which takes more memory."

SMALLER_GROUP = Recipe(
    kind="smaller-tensor-group",
    sentence=(
        "{instead} The same batch then runs faster on fewer GPUs. If the model does not fit there, keep the group "
        "inside one machine."
    ),
    defaults={"instead": "Split each layer over half as many ranks."},
    gives_up=_LARGER_PART,
    example=_SMALLER_GROUP,
)

MORE_REPLICAS = Recipe(
    kind="more-replicas",
    sentence="{instead} Use the GPUs that this frees for data parallelism, and divide the same batch among all.",
    defaults={"instead": "Split each layer over half as many ranks."},
    gives_up=_LARGER_PART,
    example=_SMALLER_GROUP,
)

SEQUENCE_PARALLEL = Recipe(
    kind="sequence-parallelism",
    sentence=(
        "Keep the group inside one machine, and as small as the model's memory allows. Then hide the exchanges "
        "behind the products: {sequence}turn on async tensor parallelism, which needs torch.compile and NVLink."
    ),
    defaults={
        "sequence": (
            "shard the activations between the blocks along the sequence (`input_layouts` and `output_layouts`), and "
        )
    },
    example=wrapping(
        _IMPORTS,
        _WHOLE_GROUP,
        "along_sequence = Shard(0)  # Shard(1) for [batch, sequence, width]\n"
        'plan |= {"1": RowwiseParallel(output_layouts=along_sequence)}\n'
        'plan |= {"2": ColwiseParallel(input_layouts=along_sequence)}\n' + _WHOLE_GROUP,
    ),
)
