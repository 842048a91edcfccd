"""Loader workers that outlive an epoch."""

from syncscope.fixes.change import Change
from syncscope.fixes.program import arguments, loaders
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.python import text_of

_EPOCH = "sums.append(sum(each.sum() for each in loader))"

_HARMS = (
    "Workers keep their copy of the data set, so new labels, transforms or sizes do not reach them. All loops over "
    "the loader share one iterator, so a second loop ends the first. After the first epoch, the shuffling and "
    "dropout's random numbers change."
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
    loaders.set_option(change, request, loader, "persistent_workers", True)
    if any(each.path.suffix == ".py" for each in change.edits) and not all(map(loaders.workers_of, alike)):
        raise DeclinedError("the same line makes a loader with no workers, which refuses the option")
    call = request.call_at(loaders.as_written(request, loader).origin.stack)
    count = syntax.keyword(call, "num_workers")
    if (
        count
        and syntax.literal(count) is ...
        and change.edits == [editing.add_argument(call, "persistent_workers=True")]
    ):
        change.edits = [editing.add_argument(call, f"persistent_workers=bool({text_of(count)})")]
    change.display_only = bool(loader.changes or loader.overlapping)
    return change


WRITER = Writer(_write, [KEEP_WORKERS])
