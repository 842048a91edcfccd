"""Fixes for several GPUs and ranks."""

from syncscope.fixes.recipe import Example, Recipe

_ONE_RANK = (
    "from torch import distributed\n\nif not distributed.is_initialized():\n"
    '    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)\n'
    'model = torch.nn.Linear(256, 256).to("cuda")'
)

USE_DDP = Recipe(
    kind="use-ddp",
    sentence=(
        "Use `DistributedDataParallel` under torchrun, with one process for each GPU. If you must stay with "
        "DataParallel, pass it the batch on the CPU, pinned, so that each shard is uploaded straight to its device."
    ),
    example=Example(
        setup=_ONE_RANK,
        once="# torchrun --nproc-per-node=gpu train.py\nmodel = torch.nn.parallel.DistributedDataParallel(model)",
        before="y = torch.nn.DataParallel(model)(x)",
        after="y = model(x)  # x is this rank's shard",
        result="y",
    ),
)

PIPELINE = Recipe(
    kind="pipeline",
    sentence=(
        "Pipeline micro-batches through the parts (torch.distributed.pipelining). If the model fits on one GPU, use "
        "DistributedDataParallel."
    ),
    gives_up="Batch normalization sees one micro-batch at a time.",
    example=Example(
        setup=(
            "last = torch.cuda.device_count() - 1\n"
            "first_half, second_half = torch.nn.Linear(256, 256).cuda(0), torch.nn.Linear(256, 256).cuda(last)"
        ),
        before="y = second_half(first_half(x).cuda(last))",
        after="y = torch.cat([second_half(first_half(part).cuda(last)) for part in x.chunk(4)])",
        result="y",
    ),
)

EXCHANGE_LESS_IN_INFERENCE = Recipe(
    kind="exchange-less-in-inference",
    sentence=(
        "Split the model over fewer GPUs if it fits, and keep them on one machine. Or let two micro-batches take "
        "turns, so that one computes while the other communicates."
    ),
)

EVEN_OUT_RANKS = Recipe(
    kind="even-out-ranks",
    sentence=(
        "Sending less will not help: the ranks arrive at different times. Balance their work, and look for stalls "
        "that come and go (garbage collection, data loading). Record several steps, to see if one rank is always last."
    ),
)

SPREAD_HOST_WORK = Recipe(
    kind="spread-host-work",
    sentence=(
        "Find what only that rank does on the host (logging, saving, evaluation, a costlier shard), and spread it over "
        "the ranks or move it out of the step. Check too whether its machine is busier."
    ),
    example=Example(
        setup="rank, summaries = 0, {}",
        before="if rank == 0:\n    summaries[step] = x.cpu().sort().values",
        after="if rank == 0 and step % 100 == 0:\n    summaries[step] = x.cpu().sort().values",
        result="summaries[0]",
    ),
)
CHECK_RANKS_LOADER = Recipe(
    kind="check-ranks-loader",
    sentence="Look at that rank's data loader: its shard, its disk and the cores that its workers get.",
)
FIX_RANKS_SYNCS = Recipe(
    kind="fix-ranks-syncs", sentence="Fix the syncs that only that rank has; they are listed with their ranks."
)
BALANCE_GPU_WORK = Recipe(
    kind="balance-gpu-work",
    sentence=(
        "Give the ranks equal work (bucket samples by length). If they have it, check that GPU's clocks and "
        "temperature."
    ),
)
