"""`x.to(device)` becomes `x.to(device, non_blocking=True)`, with `pin_memory=True` on the loader that it comes from."""

import ast

from syncscope.fixing import devices, syntax
from syncscope.fixing.changes import KEPT, Change, DeclinedError, Edit, Replace, Request, set_keyword
from syncscope.fixing.edits.constants import made_on_device
from syncscope.fixing.flow import MOVES, makers, origins, reaching
from syncscope.fixing.loaders import LOADERS, check_arguments, samples_of
from syncscope.fixing.project import Project

_FROM_DATA = ("torch.tensor", "torch.as_tensor", "torch.from_numpy", "torch.Tensor")
_JOINED = ("torch.stack", "torch.cat")  # Perhaps on the GPU, and then the device must not turn out to be the host
_HANDS_ON = (*MOVES, *devices.VIEWS)


def upload_without_waiting(request: Request) -> Edit:
    project = request.project
    uploads = [call for call in syntax.calls_in(request.statement) if devices.is_upload(project, call)]
    if not uploads:
        raise DeclinedError("the line has no .to(device) or .cuda()")
    return Edit("Upload without waiting", [change for call in uploads for change in _changes(project, call)])


def pin_every_loader(request: Request) -> Edit:
    """For a trainer, which uploads with non_blocking=True by itself."""
    project = request.project
    return Edit(
        "Pin the loader's batches", [each for call in project.calls_of(*LOADERS) for each in _pin(project, call)]
    )


def _changes(project: Project, call: ast.Call) -> list[Change]:
    tensor, device = syntax.receiver(call), devices.target_of(project, call)
    if len(call.args) > (2 if syntax.method(call) == "to" else 1):
        raise DeclinedError("the upload takes its options by position")
    if made := made_on_device(project, call):
        return made
    changes = set_keyword(call, "non_blocking", "True")
    if devices.is_fresh_on_host(project, tensor):
        if device is None or devices.is_always_cuda(project, device):
            changes.append(Replace(tensor, f"{KEPT}.pin_memory()", tensor))
        return changes

    sources = origins(project, tensor, _HANDS_ON)
    known = _FROM_DATA + (_JOINED if device is None or devices.names_cuda(project, device) else ())
    is_tensor = all(project.name_of(node) in known for node, _ in sources)
    # Memory that is not pinned is read before the call returns.
    if is_tensor and not project.mentions(r"pin_memory\(|cudaHostRegister"):
        return changes
    if not all(project.name_of(node) in LOADERS and path for node, path in sources):
        raise DeclinedError(
            f"`{ast.unparse(tensor)}` cannot be traced to a DataLoader or a new tensor, and a buffer that is filled "
            "again would be overwritten during the copy"
        )
    if project.mentions(r"def (to|cuda)\("):
        raise DeclinedError("the project has a .to() or .cuda() of its own, which may not take non_blocking")
    for loader, path in sources:
        assert isinstance(loader, ast.Call)
        if len(path) == 1 and syntax.keyword(loader, "collate_fn"):
            raise DeclinedError("the batch is whatever collate_fn makes, which may not take non_blocking")
        changes += _pin(project, loader)
    return changes


def _pin(project: Project, loader: ast.Call) -> list[Change]:
    check_arguments(loader)
    samples = samples_of(project, loader)
    if samples.use_gpu:
        raise DeclinedError("the data set may give GPU tensors, which cannot be pinned")
    if samples.mention("pin_memory", anywhere=True):
        raise DeclinedError("the data set pins memory itself, and may fill it again during the copy")
    for source in project.sources.values():
        for written in filter(None, map(_written_in_place, ast.walk(source.tree))):
            values = reaching(written) if isinstance(written, ast.Name) else [written]
            if any(loader in makers(project, each, (*devices.VIEWS, "numpy")) for each in values):
                raise DeclinedError(f"line {written.lineno} changes the batch on the host, perhaps during the copy")
    given = syntax.keyword(loader, "pin_memory")
    return [] if given and not isinstance(given, ast.Constant) else set_keyword(loader, "pin_memory", "True")


def _written_in_place(node: ast.AST) -> ast.expr | None:
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        return node.target
    if isinstance(node, ast.Subscript) and syntax.is_binding(node) and not isinstance(syntax.literal(node.slice), str):
        return node.value
    if isinstance(node, ast.keyword) and node.arg == "out":
        return node.value
    return syntax.receiver(node) if syntax.method(node).endswith("_") and syntax.method(node)[0] != "_" else None
