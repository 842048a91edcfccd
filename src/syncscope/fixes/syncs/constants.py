"""A constant that is uploaded in each step."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.program import devices, models, waits
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import text_of

MAKE_CONSTANT_ONCE = Recipe(
    kind="constant-once",
    sentence=(
        "Create it once (register_buffer in a module), and do not change it in place; or fill it on the GPU, with "
        "`torch.full` or torch.arange. If the values change each step, pin them and pass non_blocking=True."
    ),
    example=Example(
        before='y = torch.cat([x[0], torch.tensor([0.5], device="cuda")])',
        after='y = torch.cat([x[0], torch.full((1,), 0.5, device="cuda")])',
        result="y",
    ),
)


_LARGEST_HALF = 65504  # torch.full refuses a value that its type cannot hold, where torch.tensor rounds it.


def _write(request: Request) -> Change:
    change = Change("Make a constant without waiting", [])
    for call, device in _constants(request):
        change.edits += _filled(call) or _sent(change, request, call, device)
        waits.check(change, request, call)
    return change


def _constants(request: Request) -> list[tuple[ast.Call, ast.expr]]:
    found = [
        (call, device)
        for call in syntax.calls_in(request.statement)
        if scopes.name_of(call) in ("torch.tensor", "torch.as_tensor") and len(call.args) == 1
        if (device := syntax.keyword(call, "device"))
    ]
    if not found:
        raise DeclinedError("the line has no torch.tensor(..., device=...)")
    if any(each.arg not in ("device", "dtype") for call, _ in found for each in call.keywords):
        raise DeclinedError("the tensor has options that an upload would not keep")
    return found


def _filled(call: ast.Call) -> list[Edit]:
    value, shape = call.args[0], list[int]()
    while isinstance(value, ast.List | ast.Tuple) and len(value.elts) == 1:
        value, shape = value.elts[0], [*shape, 1]
    number = syntax.literal(value)
    if not isinstance(number, int | float) or not isinstance(call.func, ast.Attribute):
        return []
    if not (0 <= number < 128 if syntax.keyword(call, "dtype") else abs(number) <= _LARGEST_HALF):
        return []
    given = ", ".join([repr(tuple(shape)), text_of(value), *map(text_of, call.keywords)])
    return [editing.replace(call, f"{text_of(call.func.value)}.full({given})")]


def _sent(change: Change, request: Request, call: ast.Call, device: ast.expr) -> list[Edit]:
    """Memory that is not pinned is read before the call returns."""
    data = values.value_of(call.args[0])
    if not isinstance(data, ast.Constant | ast.List | ast.Tuple | ast.ListComp):
        seen = {value.type for each in request.transfers_in(call) for value in each.values}
        if not seen or "torch.Tensor" in seen:
            raise DeclinedError(f"`{text_of(call.args[0])}` may be a tensor already")
        if not seen <= {"list", "tuple", "int", "float"}:
            change.doubt("If the array is in pinned memory and is filled again, the GPU can get the new values.")
    value, imports = devices.non_blocking(request, call, device)
    upload = f").to({text_of(device)}, non_blocking={value})"
    return [*imports, editing.replace(call, call.func, "(", call.args[0], _dtype_of(call), upload)]


def _dtype_of(call: ast.Call) -> str:
    dtype = syntax.keyword(call, "dtype")
    return f", dtype={text_of(dtype)}" if dtype else ""


def _write_buffers(request: Request) -> Change:
    """A CUDA graph cannot hold even an upload that does not wait."""
    change = Change("Keep a constant as a buffer", [])
    for call, device in _constants(request):
        own = syntax.class_of(call)
        if own is None or not models.is_module(request, own) or syntax.literal(call.args[0]) is ... or _filled(call):
            raise DeclinedError("")
        maker = next((each for each in own.body if isinstance(each, ast.FunctionDef) and each.name == "__init__"), None)
        method = syntax.scope_of(call)
        is_method = isinstance(method, ast.FunctionDef) and [each.arg for each in method.args.args[:1]] == ["self"]
        dtype = syntax.keyword(call, "dtype")
        if maker is None or maker is method or not is_method or (dtype and not scopes.name_of(dtype)):
            raise DeclinedError("")
        name = _buffer_name(own, call)
        made = f"{text_of(call.func)}({text_of(call.args[0])}{_dtype_of(call)})"
        change.edits += [
            editing.insert_after(maker.body[-1], f'self.register_buffer("{name}", {made}, persistent=False)'),
            editing.replace(call, f"self.{name}.to({text_of(device)})"),
        ]
        waits.check(change, request, call)
        change.doubt(
            "The constant becomes a buffer. A change in place stays, and model.half() converts it. A whole model that "
            "was pickled earlier does not have it."
        )
        target = getattr(request.statement, "targets", [None])[0]
        for node in ast.walk(method):
            if target and (written := values.written_in_place(node)) and ast.unparse(written) == ast.unparse(target):
                raise DeclinedError("")
    return change


def _buffer_name(own: ast.ClassDef, call: ast.Call) -> str:
    statement = syntax.statement_of(call)
    target = getattr(statement, "targets", [None])[0]
    is_alone = sum(scopes.name_of(each).endswith("tensor") for each in syntax.calls_in(statement)) == 1
    if isinstance(target, ast.Name) and is_alone:
        namesakes = [each for each in syntax.nodes(own, ast.Name) if each.id == target.id and syntax.is_binding(each)]
        if len(namesakes) == 1 and f"self._{target.id}" not in values.fields_in(own):
            return f"_{target.id}"
    return f"_constant_{call.lineno}_{call.col_offset}"


BUFFER_WRITER = Writer(_write_buffers, [MAKE_CONSTANT_ONCE])
WRITER = Writer(_write, [MAKE_CONSTANT_ONCE])
