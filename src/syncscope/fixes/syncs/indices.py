"""An index that is uploaded at each use."""

import ast
import re

from msgspec.structs import replace

from syncscope.fixes.change import Change
from syncscope.fixes.program import devices, waits
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError
from syncscope.source.python import text_of

INDEX_ON_GPU = Recipe(
    kind="index-on-gpu",
    sentence=(
        "Make the index a GPU tensor, once, where it is created: `torch.as_tensor({index}).pin_memory().to(device, "
        "non_blocking=True)`. A list that can be empty needs dtype=torch.long. A slice needs no upload at all."
    ),
    defaults={"index": "rows"},
    one_edit=True,
    example=Example(
        setup='rows, device = [0, 2, 5], "cuda"',
        once="rows = torch.as_tensor(rows).pin_memory().to(device, non_blocking=True)",
        before="y = x[rows]",
        after="y = x[rows]",
        result="y",
    ),
)
SOME_INDEX_ON_GPU = replace(INDEX_ON_GPU, kind="some-index-on-gpu", one_edit=False)


_KINDS = (INDEX_ON_GPU.kind, SOME_INDEX_ON_GPU.kind)
# These give one array of whole numbers. A tuple of arrays, as from np.where, is an index of another kind.
_WHOLE_NUMBERS = re.compile(r"(numpy|torch)\.(\w+\.)?(permutation|randperm|arange|argsort)|random\.sample")


def _write(request: Request) -> Change:
    statement = request.statement
    names = [
        each for each in syntax.nodes(statement, ast.Name) if _indexed(each) and syntax.statement_of(each) is statement
    ]
    names = [each for each in names if _is_array(each) or _was_array(request, each)]
    if len({each.id for each in names}) != 1:
        raise DeclinedError("the line has no one variable that is sure to be an array of indices")
    index, bindings = names[0], scopes.bindings(names[0])
    if len(bindings) != 1 or not isinstance(binding := bindings[0], ast.Name):
        raise DeclinedError(f"`{index.id}` is an argument, or is set in several places")
    made, value = syntax.statement_of(binding), syntax.assigned_value(binding)
    change = Change(f"Upload the index `{index.id}` once", editing.importing(made, "torch"))
    if not _is_array(index):
        change.doubt(f"`{index.id}` must always be one array of whole numbers: a mask or a tuple would select others.")
    if isinstance(value, ast.Subscript) and isinstance(value.value, ast.Name):
        rest = syntax.block_of(made)[syntax.block_of(made).index(made) + 1 :]
        if any(syntax.is_inside(each, later) for each in scopes.occurrences(value.value) for later in rest):
            change.doubt(f"`{index.id}` no longer follows a later change of `{value.value.id}`.")
    waits.check(change, request, statement)

    anchor = next((each for each in _tensors_indexed(request, binding) if _exists_before(each, made)), None)
    if anchor is None:
        raise DeclinedError(f"no tensor that `{index.id}` indexes exists yet where it is made, to take the device from")
    # With no dtype, an empty list would become a float tensor.
    flag = devices.non_blocking(request, made, anchor)[0]
    start, end = "torch.as_tensor(", f", dtype=torch.long).to({text_of(anchor)}.device, non_blocking={flag})"
    if value:
        change.edits.append(editing.replace(value, start, value, end))
    elif isinstance(made, ast.For) and made.target is binding and syntax.method(made.iter) in ("reshape", "view"):
        change.edits.append(editing.replace(made.iter, start, made.iter, end))
    elif isinstance(made, ast.For) and syntax.is_inside(binding, made.target):
        change.edits.append(editing.insert_before(made.body[0], f"{index.id} = {start}{index.id}{end}"))
    else:
        raise DeclinedError(f"`{index.id}` is not set by a plain assignment or loop")
    return change


def _tensors_indexed(request: Request, index: ast.Name) -> list[ast.expr]:
    """Declines unless all are on the GPU."""
    uses = [each for each in scopes.occurrences(index) if each is not index]
    uses = [each for each in uses if scopes.name_of(syntax.parent(each)) != "len"]
    synced = [request.statement_at(each.location) for each in request.report.findings if each.fix_kind in _KINDS]
    on_gpu = set()
    for use in uses:
        statement, tensor = syntax.statement_of(use), _indexed(use)
        name = ast.unparse(syntax.root_of(tensor)) if tensor else ""
        seen = [each.names[name].device for each in request.transfers_in(statement) if name in each.names]
        is_alone = sum(syntax.statement_of(each) is statement for each in syntax.nodes(statement, ast.Subscript)) == 1
        if tensor and (
            "cuda" in seen or (is_alone and statement in (request.statement, *synced)) or _is_placed(tensor)
        ):
            on_gpu.add(name)
    tensors = []
    for use in uses:
        if (tensor := _indexed(use)) is None or ast.unparse(syntax.root_of(tensor)) not in on_gpu:
            raise DeclinedError(f"line {use.lineno} uses `{index.id}` for what may not be indexing a GPU tensor")
        tensors.append(syntax.root_of(tensor))
    return tensors


def _is_placed(tensor: ast.expr) -> bool:
    """Whether it is a view of what the source puts on a device."""
    while syntax.method(tensor := values.value_of(tensor)) in ("reshape", "view", "flatten", "long", "float"):
        tensor = syntax.receiver(tensor)
    if not isinstance(tensor, ast.Call):
        return False
    device = devices.target_of(tensor) or syntax.keyword(tensor, "device")
    return syntax.method(tensor) == "cuda" or bool(
        device and re.search("(?i)dev|cuda", text_of(device)) and not devices.is_host(device)
    )


def _indexed(name: ast.AST) -> ast.expr | None:
    above = syntax.parent(name)
    above = syntax.parent(above) if isinstance(above, ast.Tuple) else above
    return above.value if isinstance(above, ast.Subscript) and above.value is not name else None


def _is_array(index: ast.expr) -> bool:
    source = values.value_of(index)
    if isinstance(numbers := syntax.literal(source), list):
        return bool(numbers) and all(type(each) is int for each in numbers)
    if isinstance(source, ast.Subscript) and isinstance(source.slice, ast.Slice):
        return _is_array(source.value)
    if len(found := values.stores(source)) == 1 and isinstance(loop := syntax.parent(found[0]), ast.For):
        parts = loop.iter
        if isinstance(parts, ast.Call) and scopes.name_of(parts) == "numpy.array_split" and parts.args:
            return _is_array(parts.args[0])
        return syntax.method(parts) in ("reshape", "view", "split", "chunk") and _is_array(syntax.receiver(parts))
    return bool(_WHOLE_NUMBERS.fullmatch(scopes.name_of(source)))


def _was_array(request: Request, index: ast.Name) -> bool:
    seen = [each.names[index.id] for each in request.transfers_in(request.statement) if index.id in each.names]
    return bool(seen) and all(
        each.type in ("list", "numpy.ndarray", "torch.Tensor")
        and each.device != "cuda"
        and (each.dtype or "").startswith("int")
        for each in seen
    )


def _exists_before(tensor: ast.expr, statement: ast.stmt) -> bool:
    if not isinstance(tensor, ast.Name) or syntax.scope_of(tensor) is not syntax.scope_of(statement):
        return values.is_field(tensor) and getattr(syntax.scope_of(statement), "name", "__init__") != "__init__"
    blocks = [each for each in (statement, *syntax.ancestors(statement)) if isinstance(each, ast.stmt)]
    before = [each for block in blocks for each in syntax.earlier(block)]
    bindings = scopes.bindings(tensor)
    is_set = any(isinstance(each, ast.arg) or syntax.statement_of(each) in before for each in bindings)
    return is_set and all(syntax.position(each) < syntax.position(statement) for each in bindings)


WRITER = Writer(_write, [INDEX_ON_GPU, SOME_INDEX_ON_GPU])
