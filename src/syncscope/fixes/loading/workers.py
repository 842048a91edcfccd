"""As many loader workers as the step needs."""

import ast
import math

from syncscope.findings.units import counted
from syncscope.fixes.change import Change
from syncscope.fixes.loading import lasting_workers
from syncscope.fixes.manual import loading
from syncscope.fixes.program import arguments, loaders, worker_harms
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.recorded.facts import Loader
from syncscope.source import editing, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import text_of

_LOADER = (
    "from torch.utils.data import DataLoader\n\ndataset, sums = torch.randn(64, 64), []\n"
    "batches = iter(DataLoader(dataset, 4))"
)
_WORKERS = Example(
    setup=_LOADER,
    once="batches = iter(DataLoader(dataset, 4, num_workers=2, persistent_workers=True))",
    before="sums.append(next(batches).sum())",
    after="sums.append(next(batches).sum())",
    result="sums",
)
_NEEDS_GUARD = "On macOS, Windows and Python 3.14, the script's loop must be inside if __name__ == '__main__'."
_SAMPLES_MAY_DIFFER = (
    "More workers change the random augmentations. An IterableDataset must split its data among them. Workers keep "
    "their own copy of the data set, and do not see it change. Clone any batch that you keep, or it holds a file "
    "open. " + _NEEDS_GUARD
)

ADD_WORKERS = Recipe(
    kind="add-workers",
    sentence=(
        "Give the DataLoader `num_workers={workers}` and `persistent_workers=True`: that many keep up with the rest of "
        "the step, if each has a core."
    ),
    defaults={"workers": "2"},
    gives_up=_SAMPLES_MAY_DIFFER,
    example=_WORKERS,
)

MORE_WORKERS = Recipe(
    kind="more-workers",
    sentence=(
        "Raise num_workers: it takes about {factor} times as many to keep up, if each has a core. Or make samples "
        "cheaper: decode once and cache, or augment on the GPU."
    ),
    defaults={"factor": "2"},
    gives_up=_SAMPLES_MAY_DIFFER,
    example=_WORKERS,
)


_MOST = 16
_ALWAYS_ALLOWED = 4  # Workers that wait for a disk or a network need no core each.
_SPARE, _SPARE_IF_KEPT = 1.25, 2  # One that is started only once costs little while it waits.
_START_SECONDS = 0.04  # To fork one worker from a process that uses a GPU, and to stop it
_ONLY_WITH_WORKERS = ("persistent_workers", "prefetch_factor", "multiprocessing_context", "worker_init_fn", "timeout")
_WORTH_A_WORKER = 0.1  # Of the step
_WORTH_KEEPING = 0.03  # Of an epoch


def _write(request: Request) -> Change:
    if request.facts is None:
        return _write_by_source(request)
    loader = loaders.feeding(request)
    present, wanted = loaders.workers_of(loader), _workers_needed(request, loader)
    if loader.in_memory:
        raise DeclinedError("workers gain nothing on tensors that are in memory")
    if loader.restarts_often:
        raise DeclinedError("the program starts the loader anew every few batches, and would start workers as often")
    if loader.iterable_style and present < 2:
        if present:
            raise DeclinedError("each worker would give every sample of an IterableDataset, unless it splits itself")
        wanted = min(wanted, 1)
    if wanted <= present:
        raise DeclinedError(f"the loader has {present} workers; make its samples cheaper")
    change = _with_workers(request, loader, wanted, "")
    # Lasting workers change later random numbers, which must not cost a safe edit its safety.
    if change.gives_up and _starts_are_costly(request, loader, wanted) and lasting_workers.can_last(request, loader):
        change = _with_workers(request, loader, _workers_needed(request, loader, are_kept=True), "lasting ")
        lasting_workers.add_to(change, request, loader)
    return change


def _with_workers(request: Request, loader: Loader, wanted: int, kind: str) -> Change:
    # The finding's count is for today's step and today's load.
    is_more = request.finding and wanted > _workers_advised(request, loaders.workers_of(loader))
    reason = ", for the step after the other fixes on a free machine" if is_more else ""
    change = Change(f"Load with {counted(wanted, f'{kind}worker')}{reason}", [], may_cost=True)
    try:
        loaders.set_option(change, request, loader, "num_workers", wanted)
    except DeclinedError:
        origin = loaders.as_written(request, loader).origin
        if origin.through or not (given := syntax.keyword(request.call_at(origin.stack), "num_workers")):
            raise
        change.edits.append(editing.replace(given, "max(", given, f", {wanted})"))
        change.doubt(f"`{text_of(given)}` can no longer ask for fewer workers, in any loader that this line makes.")
    worker_harms.check(change, request, loader)
    return change


def _starts_are_costly(request: Request, loader: Loader, workers: int) -> bool:
    epoch_s = (loader.length or 0) * loaders.step_after_fixes(request, loader)
    return 0 < _WORTH_KEEPING * epoch_s < workers * _START_SECONDS


def _workers_needed(request: Request, loader: Loader, *, are_kept: bool = False) -> int:
    """Enough for the step as it will be once the other fixes are made."""
    facts = request.known
    needed = _workers_advised(request, loaders.workers_of(loader)) if request.finding else 0
    if loader.batch_s and facts.step_s:
        step_s = loaders.step_after_fixes(request, loader)
        if loader.batch_s > _WORTH_A_WORKER * step_s:
            needed = max(needed, math.ceil((_SPARE_IF_KEPT if are_kept else _SPARE) * loader.batch_s / step_s))
        if loader.length and not are_kept and not loader.settings.get("persistent_workers"):
            # With more, starting them for each epoch would cost more than they save.
            needed = min(needed, math.ceil(math.sqrt(loader.length * loader.batch_s / _START_SECONDS)))
    cores = (facts.environment.usable_cores or _MOST) // facts.environment.world_size
    return min(needed, _MOST, max(cores - 2, _ALWAYS_ALLOWED))


def _workers_advised(request: Request, present: int) -> int:
    if "workers" in request.parameters:
        return int(request.parameters["workers"])
    return max(math.ceil(present * float(request.parameters.get("factor", 2))), 2)


def _write_by_source(request: Request) -> Change:
    calls = loaders.in_source(request)
    calls = [each for each in calls if syntax.literal(syntax.keyword(each, "shuffle")) is True] or calls
    if len(calls) != 1:
        raise DeclinedError("this recording does not say which DataLoader it is; record it with syncscope run")
    present = syntax.literal(syntax.keyword(calls[0], "num_workers") or ast.Constant(0))
    wanted = min(_workers_advised(request, present if isinstance(present, int) else 0), _MOST)
    change = Change(f"Load with {counted(wanted, 'worker')}", [], _SAMPLES_MAY_DIFFER, redraws=True, may_cost=True)
    arguments.set_argument(change, request, arguments.Maker(calls[0]), "num_workers", wanted, 5)
    return change


def _write_none(request: Request) -> Change:
    """For tensors in memory, handing a batch over from a worker costs more than making it."""
    loader = loaders.feeding(request)
    is_cheap = loader.batch_s is not None and loader.batch_s < _WORTH_A_WORKER * (request.known.step_s or 0)
    if not loader.in_memory or not loaders.workers_of(loader) or not is_cheap or loader.draws_random:
        raise DeclinedError("")
    if any(loader.origin.arguments.get(name) for name in _ONLY_WITH_WORKERS):
        raise DeclinedError("the loader has options that need workers")
    gives_up = "A change to the tensors in mid-epoch now reaches the next batch, and not the next epoch."
    change = Change("Load tensors in memory without workers", [], gives_up, may_cost=True)
    loaders.set_option(change, request, loader, "num_workers", 0)
    return change


WRITER = Writer(_write, [ADD_WORKERS, MORE_WORKERS, loading.USE_ALL_CORES], unasked=True)
NO_WORKERS_WRITER = Writer(_write_none, [lasting_workers.KEEP_WORKERS], unasked=True)
