"""Fixes for each way of splitting a job. Their examples run on any number of ranks."""

from syncscope.fixes.recipe import Example

RANKS = """\
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh

if not distributed.is_initialized():
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
rank, ranks = distributed.get_rank(), distributed.get_world_size()
mesh = init_device_mesh("cuda", (ranks,))
Block = torch.nn.Linear

def build_model():
    return torch.nn.Sequential(*(Block(256, 256) for _ in range(4))).to("cuda")

def loss_of(output):
    return output.square().mean()

def updated(model):
    torch.optim.SGD(model.parameters(), 10.0, foreach=False).step()
    return model(x).detach().float()

def trained(model):
    loss_of(model(x)).backward()
    return updated(model)
"""
EACH_PASS = "for part in x.chunk(4):\n    loss_of(model(part)).backward()"
UNDER_NO_SYNC = (
    "*early, final = x.chunk(4)\nwith model.no_sync():\n    for part in early:\n"
    "        loss_of(model(part)).backward()\nloss_of(model(final)).backward()"
)
ALL_GRADIENTS = "Each rank holds all gradients between the passes, which takes more memory."
ALL_WEIGHTS = "Each rank holds all weights through the passes, which takes more memory."


def wrapping(imports: str, before: str, after: str) -> Example:
    """Two ways to set up `model`, which must train alike."""
    return Example(setup=RANKS + imports, before=before, after=after, result="trained(model)")


def accumulating(wrapped: str, after: str, once: str = "") -> Example:
    """Another loop over a step's passes, which must leave the same gradients."""
    return Example(setup=RANKS + wrapped, once=once, before=EACH_PASS, after=after, result="updated(model)")
