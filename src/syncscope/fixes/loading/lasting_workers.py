"""Loader workers that outlive an epoch."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.program import arguments, loaders, sealed_loaders
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.recorded.facts import Loader
from syncscope.source import editing, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import text_of

_EPOCH = "sums.append(sum(each.sum() for each in loader))"

_REDRAWS = "After the first epoch, the shuffling and dropout's random numbers change."
_HARMS = (
    "Workers keep their copy of the data set, so new labels, transforms or sizes do not reach them. All loops over "
    f"the loader share one iterator, so a second loop ends the first. {_REDRAWS}"
)

KEEP_WORKERS = Recipe(
    kind="persistent-workers",
    sentence="Give the DataLoader `persistent_workers=True`, so that its workers are kept between epochs.",
    owner="setting",
    gives_up=_HARMS,
    example=Example(
        setup=(
            "from torch.utils.data import DataLoader\n\ndataset, sums = torch.randn(16, 8), []\n"
            "loader = DataLoader(dataset, 4, num_workers=1)"
        ),
        once="loader = DataLoader(dataset, 4, num_workers=1, persistent_workers=True)",
        before=_EPOCH,
        after=_EPOCH,
        result="sums",
    ),
)


def _write(request: Request) -> Change:
    """No trial reaches the late epoch that changes the data, so this is never safe."""
    change = Change("Keep the workers between epochs", [], _HARMS, redraws=True)
    if request.facts is None:
        for call in loaders.in_source(request):
            # With none, DataLoader refuses the option.
            if isinstance(count := syntax.literal(syntax.keyword(call, "num_workers")), int) and count > 0:
                arguments.set_argument(change, request, arguments.Maker(call), "persistent_workers", True)
        return change
    loader = loaders.feeding(request)
    if not loaders.workers_of(loader):
        raise DeclinedError("the loader has no workers")
    if loader.in_memory:
        raise DeclinedError("tensors in memory need no workers, and lasting ones would miss each change to them")
    alike = [each for each in request.facts.loaders if each.origin.stack[-1:] == loader.origin.stack[-1:]]
    _set_option(change, request, loader)
    if any(each.path.suffix == ".py" for each in change.edits) and not all(map(loaders.workers_of, alike)):
        raise DeclinedError("the same line makes a loader with no workers, which refuses the option")
    change.display_only = bool(loader.changes or loader.overlapping)
    return change


def can_last(request: Request, loader: Loader) -> bool:
    """Whether the source rules out each harm but the other random numbers."""
    is_plain = loader.dataset.startswith("torchvision.") and loader.origin.type.startswith("torch.")
    if not is_plain or loader.origin.through or loader.changes or loader.overlapping or loader.iterable_style:
        return False
    call = request.node_at(loader.origin.stack[-1]) if loader.origin.stack else None
    is_chosen = any(request.sources("persistent_workers"))
    return isinstance(call, ast.Call) and not is_chosen and sealed_loaders.is_sealed(request, call)


def add_to(change: Change, request: Request, loader: Loader) -> None:
    """For a change that has given workers to the loader, and perhaps to others that share its setting."""
    change.doubt(_REDRAWS)
    change.redraws = True
    _set_option(change, request, loader)
    if not (shared := _count_in(request.call_at(loader.origin.stack), loader)):
        return
    others = [each for each in request.known.loaders if each.origin.stack[-1:] != loader.origin.stack[-1:]]
    for each in {each.origin.stack[-1:]: each for each in others if can_last(request, each)}.values():
        if _count_in(request.call_at(each.origin.stack), each) == shared:
            _set_option(change, request, each)


def _set_option(change: Change, request: Request, loader: Loader) -> None:
    """DataLoader refuses it without workers, and another run may have none."""
    written = loaders.as_written(request, loader)
    call = request.call_at(written.origin.stack)
    is_new = not written.origin.through and "persistent_workers" not in written.origin.arguments
    if is_new and (count := _count_in(call, written)) and loaders.takes(request, loader, "persistent_workers"):
        change.edits.append(editing.add_argument(call, f"persistent_workers=bool({count})"))
    else:
        loaders.set_option(change, request, loader, "persistent_workers", True)


def _count_in(call: ast.Call, loader: Loader) -> str:
    """Code for the number of workers, unless the call itself fixes that."""
    if count := syntax.keyword(call, "num_workers"):
        return text_of(count) if syntax.literal(count) is ... else ""
    unpacked = [each.value for each in call.keywords if each.arg is None and syntax.is_primary(each.value)]
    is_unpacked = len(unpacked) == 1 and "num_workers" in loader.origin.arguments
    return f'{text_of(unpacked[0])}.get("num_workers")' if is_unpacked else ""


WRITER = Writer(_write, [KEEP_WORKERS])
