"""`torch.tensor([0.5], device=d)` becomes `torch.full((1,), 0.5, device=d)`, which uploads nothing."""

import ast

from syncscope.fixing import devices, syntax
from syncscope.fixing.changes import KEPT, Change, DeclinedError, Edit, Replace, Request, SetKeyword
from syncscope.fixing.project import Project, text_of

_FILLED = ("torch.zeros", "torch.ones", "torch.full", "torch.eye", "torch.arange")


def fill_on_gpu(request: Request) -> Edit:
    project, changes = request.project, []
    for call in syntax.calls_in(request.statement):
        device = syntax.keyword(call, "device")
        if project.name_of(call) in ("torch.tensor", "torch.as_tensor") and device and len(call.args) == 1:
            changes += _filled(call) or _sent(project, call, device)
    if not changes:
        raise DeclinedError("the line has no torch.tensor(..., device=...)")
    return Edit("Make a constant without waiting", changes)


def made_on_device(project: Project, upload: ast.Call) -> list[Change]:
    """`torch.zeros(n).to(d)` as `torch.zeros(n, device=d)`. Random numbers would be others there."""
    made, device = syntax.receiver(upload), devices.target_of(project, upload)
    name = project.name_of(made)
    if not isinstance(made, ast.Call) or name not in _FILLED or upload.keywords or len(upload.args) != bool(device):
        return []
    # A step that is a fraction may round differently.
    if any(each.arg != "dtype" for each in made.keywords) or (name == "torch.arange" and len(made.args) > 1):
        return []
    return [SetKeyword(made, "device", text_of(device) if device else '"cuda"'), Replace(upload, KEPT, made)]


def _filled(call: ast.Call) -> list[Change]:
    value, shape = call.args[0], list[int]()
    while isinstance(value, ast.List | ast.Tuple) and len(value.elts) == 1:
        value, shape = value.elts[0], [*shape, 1]
    number = syntax.literal(value)
    # torch.full refuses a value that its type cannot hold, where torch.tensor rounds it.
    is_held = isinstance(number, int | float) and (0 <= number < 128 or not syntax.keyword(call, "dtype"))
    if not is_held or not isinstance(call.func, ast.Attribute) or syntax.has_unpacking(call):
        return []
    arguments = ", ".join([repr(tuple(shape)), text_of(value), *map(text_of, call.keywords)])
    return [Replace(call, f"{text_of(call.func.value)}.full({arguments})")]


def _sent(project: Project, call: ast.Call, device: ast.expr) -> list[Change]:
    if any(each.arg not in ("device", "dtype") for each in call.keywords):
        raise DeclinedError("the tensor has options that an upload would not keep")
    if not devices.is_host_data(project, call.args[0]):
        raise DeclinedError(f"`{ast.unparse(call.args[0])}` may be a tensor already")
    if project.mentions(r"set_default_device|set_default_tensor_type|with torch\.device"):
        raise DeclinedError("the script changes the default device")
    pin = ".pin_memory()" if devices.is_always_cuda(project, device) else ""
    return [
        SetKeyword(call, "device", None),
        Replace(call, f"{KEPT}{pin}.to({text_of(device)}, non_blocking=True)", call),
    ]
