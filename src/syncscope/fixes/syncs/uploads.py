"""Uploads that the host need not wait for."""

import ast
from contextlib import suppress

from syncscope.fixes.change import Change
from syncscope.fixes.program import arguments, batches, devices, frameworks, loaders, waits
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.recorded.facts import Loader, Transfer
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import text_of

_WHERE_NOT = " Keep the wait on Apple's GPUs, and on a side stream that no other stream waits for."
_SUMS = "sums = []"
_LARGE = f"{_SUMS}\ndataset = torch.randn(8, 2048, 1024)"

PIN_AND_UPLOAD = Recipe(
    kind="pin-and-upload",
    sentence=(
        "Upload from pinned memory without waiting: `{source}.pin_memory().to({device}, non_blocking=True)`. Pinning "
        "copies on the host, so do it in another thread if the tensor is large. If it never changes, upload it once."
        + _WHERE_NOT
    ),
    defaults={"source": "batch", "device": '"cuda"'},
    example=Example(
        setup=_SUMS,
        before='sums.append(batch.to("cuda").sum())',
        after='sums.append(batch.pin_memory().to("cuda", non_blocking=True).sum())',
        result="sums",
    ),
)

_LOADER = "from torch.utils.data import DataLoader\n\n" + _LARGE + "\nbatches = iter(DataLoader(dataset))"
_PINNED_LOADER = "batches = iter(DataLoader(dataset, pin_memory=True))"
_ASYNC_UPLOAD = 'sums.append(next(batches).to("cuda", non_blocking=True).sum())'

PIN_LOADER_AND_UPLOAD = Recipe(
    kind="pin-loader-and-upload",
    sentence=(
        "If the tensor comes from the DataLoader, give the loader `pin_memory=True`. Otherwise call .pin_memory() on "
        "it. Then pass `non_blocking=True` here. You need both." + _WHERE_NOT
    ),
    example=Example(
        setup=_LOADER,
        once=_PINNED_LOADER,
        before='sums.append(next(batches).to("cuda").sum())',
        after=_ASYNC_UPLOAD,
        result="sums",
    ),
)

PIN_LOADER = Recipe(
    kind="pin-loader",
    sentence="If the tensor comes from a DataLoader, give the loader `pin_memory=True`. Else call .pin_memory().",
    owner="setting",
    one_edit=True,
    example=Example(setup=_LOADER, once=_PINNED_LOADER, before=_ASYNC_UPLOAD, after=_ASYNC_UPLOAD, result="sums"),
)

UPLOAD_WITHOUT_WAITING = Recipe(
    kind="non-blocking-upload",
    sentence=(
        "Pass `non_blocking=True`; the source is pinned already. If you fill the same pinned buffer again, first wait "
        "for this copy: `sent = torch.cuda.current_stream().record_event()` after it, and `sent.synchronize()` before "
        "you write." + _WHERE_NOT
    ),
    example=Example(
        setup=f"{_SUMS}\npinned = torch.empty(256, 256).pin_memory()",
        once="sent = torch.cuda.Event()",
        before='pinned.copy_(batch)\nsums.append(pinned.to("cuda").sum())',
        after=(
            'sent.synchronize()\npinned.copy_(batch)\nsums.append(pinned.to("cuda", non_blocking=True).sum())\n'
            "sent = torch.cuda.current_stream().record_event()"
        ),
        result="sums",
    ),
)


_REFILLED = "If the host's tensor is pinned and filled again before the copy has run, the GPU gets the new values."
_NOT_PINNABLE = "A loader whose batches hold GPU tensors raises an error when it pins them."
_FILLED = ("torch.zeros", "torch.ones", "torch.full", "torch.eye", "torch.arange")
_MADE_ON_HOST = (*_FILLED, "torch.rand", "torch.randn", "torch.randint", "torch.randperm")
_NEW = (*_MADE_ON_HOST, "torch.tensor", "torch.stack", "torch.cat")  # The last three may be on the GPU already.
_FIRST_TO_TAKE_IT = {"transformers": "4.48", "torch_geometric": "2.0"}  # Whose batches' .to() has non_blocking


def _write(request: Request) -> Change:
    change = Change("Upload without waiting", [])
    uploads = [call for call in syntax.calls_in(request.statement) if devices.is_upload(request, call)]
    if not uploads:
        raise DeclinedError("the line has no .to(device) or .cuda() that only uploads")
    for call in uploads:
        if len(call.args) > (2 if syntax.method(call) == "to" else 1) or syntax.has_unpacking(call):
            raise DeclinedError("the upload takes its options by position")
        waits.check(change, request, call)
        if filled := _filled_on_device(call):
            change.edits += filled
            continue
        seen = request.transfers_in(call)
        for library in filter(None, [*(each.through for each in seen), request.finding and request.finding.library]):
            if library not in _FIRST_TO_TAKE_IT:
                raise DeclinedError(f"this .to() is {library}'s, which may not take non_blocking")
            request.need(library, _FIRST_TO_TAKE_IT[library])
        if syntax.literal(syntax.keyword(call, "non_blocking")) is not True:
            value, imports = devices.non_blocking(request, call, devices.target_of(call))
            change.edits += [*imports, *editing.set_keyword(call, "non_blocking", value)]
        _check_direction(change, request, call, seen)
        _pin_source(change, request, call, seen)
    return change


def _filled_on_device(upload: ast.Call) -> list[Edit]:
    """`torch.zeros(n).to(d)` as `torch.zeros(n, device=d)`. Random numbers would be others there."""
    made, device = syntax.receiver(upload), devices.target_of(upload)
    name = scopes.name_of(made)
    if not isinstance(made, ast.Call) or name not in _FILLED or upload.keywords or len(upload.args) != bool(device):
        return []
    # A step that is a fraction may round differently.
    if any(each.arg != "dtype" for each in made.keywords) or (name == "torch.arange" and len(made.args) > 1):
        return []
    where = text_of(device) if device else '"cuda"'
    return [editing.add_argument(made, f"device={where}"), editing.replace(upload, made)]


def _check_direction(change: Change, request: Request, call: ast.Call, seen: list[Transfer]) -> None:
    """A helper that is told the device may be asked to download, on a path that did not run."""
    device = devices.target_of(call)
    if not device or not values.parameter_of(values.value_of(device)) or _is_new(syntax.receiver(call)):
        return
    loops = [each.iter for each in syntax.loops_around(call) if isinstance(each, ast.For)]
    fed = [request.known.loaders[each.loader] for each in seen if each.loader is not None]
    fetches = [request.node_at(stack[-1]) for loader in fed for stack in loader.iterated if stack]
    if not any(each and syntax.scope_of(each) is syntax.scope_of(loop) for each in fetches for loop in loops):
        change.doubt(
            "If this function is also called to move a tensor to the CPU, it returns before the data is there."
        )


def _pin_source(change: Change, request: Request, call: ast.Call, seen: list[Transfer]) -> None:
    tensor = syntax.receiver(call)
    if _is_new(tensor):
        is_on_host = scopes.name_of(tensor) in _MADE_ON_HOST and "device=" not in ast.unparse(tensor)
        if is_on_host and devices.is_always_cuda(devices.target_of(call)):
            change.edits.append(editing.replace(tensor, tensor, ".pin_memory()"))
        return
    kind = request.finding and request.finding.fix_kind
    is_pinned = any(value.pinned for each in seen for value in each.values) or kind == UPLOAD_WITHOUT_WAITING.kind
    fed = [request.known.loaders[each.loader] for each in seen if each.loader is not None]
    made = None if seen else loaders.iterated_for(tensor)
    for loader in fed:
        if not loader.settings.get("pin_memory") and loaders.takes(request, loader, "pin_memory"):
            _pin(change, request, loader)
    if not seen and not is_pinned and (made or kind != PIN_AND_UPLOAD.kind):
        _pin_by_source(change, request, [made] if made else loaders.in_source(request))
    is_batch = bool(fed or made)
    if is_pinned and not (made or any(each.settings.get("pin_memory") for each in fed)):
        change.doubt(_REFILLED, display_only=bool(seen) or waits.pins_memory(request))
    elif waits.pins_memory(request):
        change.doubt(_REFILLED, display_only=not is_batch and not seen)
    if is_batch or is_pinned:
        callers = [*map(request.node_at, seen[0].stack[:-1])] if seen else []
        for use, is_written in batches.later_uses(tensor, callers):
            verb = "changes" if is_written else "may change"
            change.doubt(f"Line {use.lineno} {verb} the batch on the host during the copy.", display_only=is_written)


def _is_new(tensor: ast.expr) -> bool:
    """Made on the spot, in memory that nothing else can write to."""
    return isinstance(tensor, ast.Call) and scopes.name_of(tensor) in _NEW and not syntax.keyword(tensor, "out")


def _pin(change: Change, request: Request, loader: Loader) -> None:
    made_alike = [each for each in request.known.loaders if each.origin.stack[-1:] == loader.origin.stack[-1:]]
    for each in made_alike:
        if each.batch and loaders.holds_gpu_tensors(each.batch):
            raise DeclinedError("the loader's batches hold GPU tensors, which cannot be pinned")
        if each.batch is None and (each is loader or each.dataset != loader.dataset):
            change.doubt(_NOT_PINNABLE)
    if loader.batches_kept:
        change.doubt("The program keeps its batches, which then fill up pinned memory.")
    loaders.set_option(change, request, loader, "pin_memory", True)


def _pin_by_source(change: Change, request: Request, calls: list[ast.Call]) -> None:
    for call in calls:
        with suppress(DeclinedError):
            arguments.set_argument(change, request, arguments.Maker(call), "pin_memory", True, 7)
            change.doubt(_NOT_PINNABLE)


def _write_for_trainer(request: Request) -> Change:
    """Lightning uploads with non_blocking=True by itself."""
    change = Change("Pin the loader's batches", [])
    if request.facts is None:
        _pin_by_source(change, request, loaders.in_source(request))
    elif request.finding or (frameworks.find(request, "lightning") and request.facts.environment.device == "cuda"):
        _pin(change, request, loaders.feeding(request))
    return change


def _write_for_accelerate(request: Request) -> Change:
    request.need("accelerate", "0.30")
    accelerator = frameworks.find(request, "accelerator")
    if accelerator is None or {"dataloader_config", "split_batches", "dispatch_batches"} & {
        *accelerator.origin.arguments
    }:
        raise DeclinedError("the recording shows no Accelerator that leaves its loaders' options at their defaults")
    call = request.call_at(accelerator.origin.stack)
    configuration = f"accelerate.DataLoaderConfiguration(non_blocking={devices.ON_CUDA})"
    edits = [*editing.importing(call, "torch"), *editing.importing(call, "accelerate")]
    change = Change(
        "Upload without waiting", [*edits, editing.add_argument(call, f"dataloader_config={configuration}")]
    )
    loader = loaders.feeding(request)
    if not loader.settings.get("pin_memory"):
        _pin(change, request, loader)
    return change


ACCELERATE_WRITER = Writer(_write_for_accelerate, entries=["accelerate/batch-upload"])
WRITER = Writer(
    _write,
    [PIN_AND_UPLOAD, PIN_LOADER_AND_UPLOAD, PIN_LOADER, UPLOAD_WITHOUT_WAITING],
    ["torch_geometric/batch-upload"],
)
TRAINER_WRITER = Writer(_write_for_trainer, entries=["lightning/batch-upload"], unasked=True)
