"""One thread for torch's work on the host, where loader workers have the other cores."""

import math

from syncscope.fixes.change import Change
from syncscope.fixes.manual import host
from syncscope.fixes.program import loaders, switches
from syncscope.fixes.writing import Request, Writer
from syncscope.source.edits import DeclinedError

_SPLIT_FROM = 32768  # Elements. torch splits an operator from this size on, and then waits for its slowest thread.
_MOST_FOR_ONE = 2**20  # Which one thread gets through in about a millisecond
_GIVES_UP = "All of torch's work on the host gets one thread, also outside the loop. Sums there may round differently."


def _write(request: Request) -> Change:
    facts, loader = request.known, loaders.feeding(request)
    gets_workers = not loader.in_memory and not loader.restarts_often
    if facts.environment.device != "cuda" or not (loaders.workers_of(loader) or gets_workers):
        raise DeclinedError("")
    made_in_the_loop = [
        math.prod(value.shape)
        for each in facts.transfers
        if each.target == "cuda" and each.loader is None and each.per_step >= 0.5
        for value in each.values
        if value.device == "cpu" and value.shape
    ]
    if not _SPLIT_FROM <= max(made_in_the_loop, default=0) <= _MOST_FOR_ONE:
        raise DeclinedError("")
    if given := switches.values_given(request, "set_num_threads"):
        raise DeclinedError(f"line {given[0].lineno} makes the program's own choice of threads")
    edits = switches.at_start(request, "torch.set_num_threads(1)")
    return Change("Use one thread beside the loader's workers", edits, _GIVES_UP, may_cost=True)


WRITER = Writer(_write, [host.FEWER_THREADS], unasked=True)
