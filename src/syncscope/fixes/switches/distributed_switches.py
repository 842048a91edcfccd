"""Two habits of distributed programs that make every step wait."""

import ast
import re

from syncscope.fixes.change import Change
from syncscope.fixes.program import statements
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import syntax

_ONE_RANK = (
    "import torch.distributed as dist\n\nif not dist.is_initialized():\n"
    '    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)\n'
)
_BACKWARD = "model(x).square().mean().backward()"
_WRAP = "model = torch.nn.parallel.DistributedDataParallel(net{})"

DROP_BARRIER = Recipe(
    kind="drop-barrier",
    sentence=(
        "Take the barrier out of the step: each collective already keeps the ranks together. If ranks share a file, "
        "such as a checkpoint, call `dist.barrier()` only in the steps that write it."
    ),
    example=Example(
        setup=f'{_ONE_RANK}net = torch.nn.Linear(256, 8).to("cuda")\n{_WRAP.format("")}',
        before=f"{_BACKWARD}\ndist.barrier()",
        after=f"{_BACKWARD}\nif step % 1000 == 0:  # A step that saves\n    dist.barrier()",
        result="net.weight.grad",
    ),
)
FREEZE_UNUSED = Recipe(
    kind="freeze-unused-parameters",
    sentence=(
        "Freeze the unused parameters with `.requires_grad_(False)` before you wrap the model, and then remove "
        "find_unused_parameters=True. To list them after a backward pass: `[name for name, p in "
        "model.named_parameters() if p.requires_grad and p.grad is None]`. If that list changes between steps, the "
        "setting must stay."
    ),
    example=Example(
        setup=(
            f'{_ONE_RANK}import copy\n\nnet = torch.nn.Linear(256, 8).to("cuda")\n'
            'net.spare = torch.nn.Linear(8, 8).to("cuda")\n'
            "model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(net), find_unused_parameters=True)"
        ),
        once=f"net.spare.requires_grad_(False)\n{_WRAP.format('')}",
        before=_BACKWARD,
        after=_BACKWARD,
        finish="assert not [name for name, p in model.named_parameters() if p.requires_grad and p.grad is None]",
        result="model.module.weight.grad",
    ),
)


def _write(request: Request) -> Change:
    statement = request.statement
    change = Change("Remove a barrier", [statements.removal(statement, "torch.distributed.barrier")])
    loop = next(iter(syntax.loops_around(statement)), syntax.scope_of(statement))
    shares_files = bool(re.search(r"(?i)save|load(?!er)|open\(|checkpoint", ast.unparse(loop)))
    is_in_each_step = syntax.parent(statement) is loop
    change.doubt(
        "A rank no longer waits here for another one, which may still be writing a file that it reads.",
        display_only=shares_files or not is_in_each_step,
    )
    return change


BARRIER_WRITER = Writer(_write, [DROP_BARRIER])
