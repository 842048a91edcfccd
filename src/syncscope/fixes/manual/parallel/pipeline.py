"""Fixes for a model that is cut into stages."""

from syncscope.fixes.manual.parallel import RANKS
from syncscope.fixes.recipe import Example, Recipe

_SETUP = (
    RANKS
    + """\
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

blocks = torch.nn.Sequential(*(Block(256, 256) for _ in range(3 * ranks))).to("cuda")
stages, device = ranks, blocks[0].weight.device
cuts = [3 * at for at in range(stages + 1)]
stage = PipelineStage(blocks[cuts[rank] : cuts[rank + 1]], rank, stages, device)
loss_fn = torch.nn.functional.mse_loss

def gradients(schedule):
    schedule.step(*[x][: rank == 0], **({"target": x} if rank == stages - 1 else {}))
    found = torch.stack([torch.zeros_like(x) if each.weight.grad is None else each.weight.grad for each in blocks])
    distributed.all_reduce(found)
    return found * 1000
"""
)
_STAGE = "stage = PipelineStage(blocks[cuts[rank] : cuts[rank + 1]], rank, stages, device)"

EVEN_STAGES = Recipe(
    kind="even-stages",
    sentence=(
        "Cut the model at other places, so that the stages take equal time.{moves} Count the embedding and the loss "
        "as layers."
    ),
    defaults={"moves": ""},
    example=Example(
        setup=_SETUP,
        before=f"cuts = [*range(stages), len(blocks)]  # The last stage has all the rest.\n{_STAGE}",
        after=f"cuts = [at * len(blocks) // stages for at in range(stages + 1)]\n{_STAGE}",
        result="gradients(Schedule1F1B(stage, 4, loss_fn))",
    ),
)

MORE_MICRO_BATCHES = Recipe(
    kind="more-micro-batches",
    sentence=(
        "Cut the same batch into {times} as many micro-batches (`n_microbatches`). If they would be too small to "
        "fill the GPU, use an interleaved schedule, with two stages on each rank."
    ),
    defaults={"times": "twice"},
    gives_up="Batch normalization sees one micro-batch at a time.",
    example=Example(
        setup=_SETUP,
        before="schedule = Schedule1F1B(stage, n_microbatches=4, loss_fn=loss_fn)",
        after="schedule = Schedule1F1B(stage, n_microbatches=8, loss_fn=loss_fn)",
        result="gradients(schedule)",
    ),
)

COMPARE_STAGES = Recipe(
    kind="compare-stages",
    sentence=(
        "Analyze the folder with every rank's trace. That shows whether the cause is a slow stage, too few "
        "micro-batches or a slow link."
    ),
)

RECORD_ALL_STAGES = Recipe(
    kind="record-all-stages",
    sentence="Record the same steps on every rank. With a stage missing, the traces cannot tell which one is slow.",
)

SMALLER_MESSAGES = Recipe(
    kind="smaller-messages",
    sentence=(
        "Cut the model where its activations are smallest, and keep them in bf16. Put neighbouring stages on GPUs "
        "with a fast link between them."
    ),
)
