"""One model under each kind of parallelism, as it is and with each remedy of the report.

Every function builds a program on the current process group and returns its step. SHRINK divides the sizes.
"""

import contextlib
import functools
import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import pipelining
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, ShardingStrategy, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import mse_loss

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
SHRINK = int(os.environ.get("SHRINK", "1" if DEVICE.type == "cuda" else "16"))
WIDTH = 768 // SHRINK


class Block(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH))


def blocks(count):
    with DEVICE:
        return nn.Sequential(*(Block() for _ in range(count)))


def batch(rows):
    return torch.randn(rows // SHRINK, WIDTH, device=DEVICE)


@functools.cache
def mesh(*shape):
    if not shape:
        return DeviceMesh.from_group(dist.group.WORLD, DEVICE.type)
    return init_device_mesh(DEVICE.type, shape, mesh_dim_names=("outer", "inner"))


def training(model, run_passes, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), 1e-3, foreach=False)

    def step():
        run_passes()
        optimizer.step()
        optimizer.zero_grad()

    return step


def accumulating(model, rows, passes=1, around=lambda is_last: contextlib.nullcontext()):
    x = batch(rows)

    def run_passes():
        for index in range(passes):
            with around(index == passes - 1):
                mse_loss(model(x), x).backward()

    return training(model, run_passes)


def ddp(rows=2048, depth=2, passes=1, no_sync=False, compress=False, bucket_cap_mb=None):
    model = nn.parallel.DistributedDataParallel(blocks(depth), bucket_cap_mb=bucket_cap_mb)
    if compress:
        model.register_comm_hook(None, default_hooks.bf16_compress_hook)
    return accumulating(
        model, rows, passes, lambda is_last: model.no_sync() if no_sync and not is_last else contextlib.nullcontext()
    )


def ddp_with_extras():
    """What else a DDP job exchanges: buffers, batch statistics, the loss, and the update of a sharded optimizer."""
    norm = nn.SyncBatchNorm if DEVICE.type == "cuda" else nn.BatchNorm1d
    layers = [layer for block in blocks(2) for layer in (block, norm(WIDTH, device=DEVICE))]
    model, x = nn.parallel.DistributedDataParallel(nn.Sequential(*layers)), batch(2048)

    def run_passes():
        (loss := mse_loss(model(x), x)).backward()
        dist.all_reduce(loss.detach())

    return training(model, run_passes, ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=1e-3))


def own_all_reduce():
    model, x = blocks(2), batch(2048)

    def run_passes():
        mse_loss(model(x), x).backward()
        for parameter in model.parameters():
            dist.all_reduce(parameter.grad)

    return training(model, run_passes)


def fsdp2(rows=2048, depth=3, passes=1, by_block=True, reshard=None, sync_last=False, keep=False, shape=()):
    model = blocks(depth)
    for part in [*(model if by_block else []), model]:
        fully_shard(part, mesh=mesh(*shape), reshard_after_forward=reshard)

    def around(is_last):
        if sync_last:
            model.set_requires_gradient_sync(is_last)
        if keep:
            model.set_reshard_after_backward(is_last)
        return contextlib.nullcontext()

    return accumulating(model, rows, passes, around)


def fsdp1(rows=2048, depth=3, passes=1, strategy="FULL_SHARD", no_sync=False):
    model = FullyShardedDataParallel(
        blocks(depth),
        auto_wrap_policy=ModuleWrapPolicy([Block]),
        sharding_strategy=ShardingStrategy[strategy],
        device_id=DEVICE,
    )
    return accumulating(
        model, rows, passes, lambda is_last: model.no_sync() if no_sync and not is_last else contextlib.nullcontext()
    )


def zero(stage, rows=2048, depth=2, passes=2, **settings):
    import deepspeed

    model, x = blocks(depth), batch(rows)
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": passes,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 8 * WIDTH**2, **settings},
    }
    if stage == 3:  # The defaults would keep all of so small a model.
        small = {"stage3_param_persistence_threshold": 4 * WIDTH, "stage3_prefetch_bucket_size": WIDTH**2}
        config["zero_optimization"] |= small
    engine = deepspeed.initialize(model=model, optimizer=torch.optim.SGD(model.parameters(), 1e-3), config=config)[0]

    def step():
        for _ in range(passes):
            engine.backward(mse_loss(engine(x), x))
            engine.step()

    return step


def tensor(rows=8192, depth=3, sequence=False, shape=(), shards=False, trains=True):
    """With a `shape`, the group is the inner ranks. The outer ones run copies, or with `shards` are FSDP2's."""
    model = blocks(depth)
    layout = Shard(0) if sequence else None
    for block in model:
        plan = {"0": ColwiseParallel(input_layouts=layout), "2": RowwiseParallel(output_layouts=layout)}
        parallelize_module(block, mesh(*shape)["inner"] if shape else mesh(), plan)
    for part in [*model, model] if shards else []:
        fully_shard(part, mesh=mesh(*shape)["outer"])
    x = batch(rows)
    return accumulating(model, rows) if trains else torch.no_grad()(lambda: model(x).sum())


def pipeline(depths, rows=8192, micro_batches=4, schedule="Schedule1F1B", shape=()):
    """`depths` has the blocks of each stage. With a `shape`, DDP replicates each stage over the inner ranks."""
    group = mesh(*shape)["outer"].get_group() if shape else dist.group.WORLD
    rank, size, x = group.rank(), group.size(), batch(rows)
    parts = {index: blocks(depths[index]) for index in range(rank, len(depths), size)}
    if shape:
        replicas = mesh(*shape)["inner"].get_group()
        parts = {at: nn.parallel.DistributedDataParallel(part, process_group=replicas) for at, part in parts.items()}
    stages = [pipelining.PipelineStage(part, at, len(depths), DEVICE, group=group) for at, part in parts.items()]
    plan = getattr(pipelining, schedule)(stages if len(stages) > 1 else stages[0], micro_batches, mse_loss)
    inputs, targets = [x][: rank == 0], {"target": x} if rank == size - 1 else {}
    return training(nn.ModuleList(parts.values()), lambda: plan.step(*inputs, **targets))


def own_pipeline(depths=(1, 3), micro_batches=3):
    """Two stages with plain sends and receives: all forward passes, then all backward passes."""
    rank = dist.get_rank()
    model, x = blocks(depths[rank]), batch(2048)

    def received():
        dist.recv(into := torch.empty_like(x), 1 - rank)
        return into

    def run_passes():
        inputs = [x if rank == 0 else None] * micro_batches
        outputs = []
        for at in range(micro_batches):
            inputs[at] = received().requires_grad_() if rank else x
            outputs.append(model(inputs[at]))
            if not rank:
                dist.send(outputs[-1].detach(), 1)
        for taken, output in zip(inputs, outputs, strict=True):
            if rank:
                mse_loss(output, x).backward()
                dist.send(taken.grad, 0)
            else:
                output.backward(received())

    return training(model, run_passes)


def _on(ranks, program, **settings):
    return ranks, functools.partial(program, **settings)


# "a+b" is program a after change b, which is timed and not recorded.
PROGRAMS = {
    "ddp": _on(2, ddp, passes=3),
    "ddp+no-sync": _on(2, ddp, passes=3, no_sync=True),
    "ddp+compress": _on(2, ddp, passes=3, compress=True),
    "ddp-no-sync": _on(2, ddp, passes=3, no_sync=True),
    "ddp-one-pass": _on(2, ddp, rows=8192),
    "ddp-one-bucket": _on(2, ddp, rows=32768, depth=4, bucket_cap_mb=1000),
    "ddp-one-bucket+smaller-buckets": _on(2, ddp, rows=32768, depth=4, bucket_cap_mb=18),
    "ddp-four": _on(4, ddp, rows=8192),
    "fsdp2": _on(2, fsdp2),
    "fsdp2+keep-after-forward": _on(2, fsdp2, reshard=False),
    "fsdp2-four": _on(4, fsdp2),
    "fsdp2-passes": _on(2, fsdp2, depth=2, passes=3),
    "fsdp2-passes+sync-last": _on(2, fsdp2, depth=2, passes=3, sync_last=True, keep=True, reshard=False),
    "fsdp2-one-unit": _on(2, fsdp2, rows=32768, depth=4, by_block=False),
    "fsdp2-one-unit+by-block": _on(2, fsdp2, rows=32768, depth=4, reshard=False),
    "fsdp1": _on(2, fsdp1, depth=2, passes=2),
    "fsdp1+keep-after-forward": _on(2, fsdp1, depth=2, passes=2, strategy="SHARD_GRAD_OP"),
    "fsdp1+no-sync": _on(2, fsdp1, depth=2, passes=2, strategy="SHARD_GRAD_OP", no_sync=True),
    "tensor": _on(2, tensor),
    "tensor+smaller-group": _on(2, tensor, shape=(2, 1)),
    "tensor+one-process": _on(1, tensor),
    "tensor-four": _on(4, tensor, rows=4096, depth=2),
    "tensor-four+smaller-group": _on(4, tensor, rows=4096, depth=2, shape=(4, 1)),
    "tensor-sequence": _on(2, tensor, rows=2048, sequence=True),
    "tensor-inference": _on(2, tensor, rows=2048, trains=False),
    "pipeline": _on(2, pipeline, depths=(3, 13)),
    "pipeline+even-stages": _on(2, pipeline, depths=(8, 8)),
    "pipeline-bubble": _on(2, pipeline, depths=(8, 8), micro_batches=2),
    "pipeline-bubble+micro-batches": _on(2, pipeline, depths=(8, 8), micro_batches=8),
    "pipeline-gpipe": _on(2, pipeline, depths=(6, 2), schedule="ScheduleGPipe"),
    "pipeline-interleaved": _on(2, pipeline, depths=(2, 2, 2, 2), schedule="ScheduleInterleaved1F1B"),
    "pipeline-own": _on(2, own_pipeline),
    "pipeline-four": _on(4, pipeline, depths=(2, 2, 6, 2), rows=4096),
    "ddp-extras": _on(2, ddp_with_extras),
    "own-all-reduce": _on(2, own_all_reduce),
    "fsdp2-and-tensor": _on(4, tensor, rows=1024, depth=2, shape=(2, 2), shards=True),
    "hybrid": _on(4, fsdp2, depth=2, shape=(2, 2)),
    "pipeline-and-ddp": _on(4, pipeline, depths=(1, 3), rows=4096, shape=(2, 2)),
    "zero1": _on(2, zero, stage=1),
    "zero2": _on(2, zero, stage=2),
    "zero2+stage-1": _on(2, zero, stage=1),
    "zero3": _on(2, zero, stage=3, depth=4, stage3_max_reuse_distance=0, stage3_max_live_parameters=8 * WIDTH**2),
    "zero3+keep-after-forward": _on(2, zero, stage=3, depth=4),
    "zero3-default": _on(2, zero, stage=3, depth=4),
}
