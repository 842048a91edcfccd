"""Whether workers could outlive an epoch unnoticed: no line can change the data set, and only one loop reads it."""

import ast
import re

from syncscope.fixes.writing import Request
from syncscope.source import scopes, syntax, values
from syncscope.source.python import file_of

_STATELESS = re.compile(r"torchvision\.(datasets|transforms)\..*|os\.path\..*|int|float|str")
_LOOKS = re.compile(r"len|print|torchvision\.(datasets|transforms)\..*")
_WRAPS = re.compile(r"enumerate|tqdm(\..*)?")
_SETTINGS = ("batch_size", "num_workers", "sampler")  # The sampler stays in the program's process.
_OWN_CODE = ("collate_fn", "worker_init_fn")
_BEFORE_OWN_CODE = 6  # The positional arguments before collate_fn


def is_sealed(request: Request, call: ast.Call) -> bool:
    """For the call that makes a DataLoader."""
    dataset = call.args[0] if call.args else syntax.keyword(call, "dataset")
    reaching_in = "|".join([*_OWN_CODE, r"\.(target_)?transform\b"])
    if dataset is None or len(call.args) > _BEFORE_OWN_CODE or any(request.sources(reaching_in)):
        return False
    loops = None if syntax.loops_around(call) else _loops_over(request, call, ())
    return loops is not None and len(loops) == 1 and _is_out_of_reach(request, dataset, ())


def _is_out_of_reach(request: Request, made: ast.expr, seen: tuple[ast.AST, ...]) -> bool:
    """Whether torchvision makes it of values that no other line can change."""
    for node in ast.walk(made):
        if isinstance(node, ast.Lambda) or (
            _is_a_transform(node) and not isinstance(node, ast.Call | ast.Name | ast.List)
        ):
            return False
        if isinstance(node, ast.Call) and not (_STATELESS.fullmatch(scopes.name_of(node)) or _splits_text(node)):
            return False
        if isinstance(node, ast.Name) and _is_used_whole(node) and not _stays_as_made(request, node, seen):
            return False
    return True


def _stays_as_made(request: Request, name: ast.Name, seen: tuple[ast.AST, ...]) -> bool:
    made = [*map(syntax.assigned_value, scopes.bindings(name))]
    if not made or not all(
        each and each not in seen and _is_out_of_reach(request, each, (*seen, each)) for each in made
    ):
        return False
    if any(isinstance(each, ast.Attribute) for each in made) and _is_a_transform(name):
        return False
    is_plain = all(isinstance(each, ast.Constant | ast.Attribute | ast.JoinedStr) for each in made)
    uses = _uses(request, name)
    return is_plain or (uses is not None and all(each is name or _only_looks(each) for each in uses))


def _loops_over(request: Request, loader: ast.expr, seen: tuple[ast.AST, ...]) -> list[ast.For] | None:
    """None if the value also goes where it cannot be followed."""
    above = syntax.parent(loader)
    if isinstance(above, ast.For):
        # A generator may be left in the middle of its loop, while another one starts.
        return None if any(syntax.nodes(syntax.scope_of(above), ast.Yield)) else [above]
    if isinstance(above, ast.Call) and _WRAPS.fullmatch(scopes.name_of(above)):
        return _loops_over(request, above, seen)
    if scopes.name_of(above) == "len" or (isinstance(above, ast.Attribute) and _is_harmless_field(above)):
        return []
    holder = _holder(loader)
    uses = _uses(request, holder) if holder and holder not in seen else None
    found = [_loops_over(request, each, (*seen, holder)) for each in uses] if holder and uses is not None else [None]
    return None if None in found else [loop for each in found for loop in each or ()]


def _holder(value: ast.expr) -> ast.Name | ast.arg | None:
    """The variable that is given the value, or the parameter of a plain function in its file."""
    above = syntax.parent(value)
    if isinstance(above, ast.Assign):
        return above.targets[0] if len(above.targets) == 1 and isinstance(above.targets[0], ast.Name) else None
    call = syntax.parent(above) if isinstance(above, ast.keyword) else above
    if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or scopes.bindings(call.func):
        return None
    named = [each for each in file_of(call).nodes if isinstance(each, ast.FunctionDef) and each.name == call.func.id]
    parameters = syntax.nodes(named[0].args, ast.arg) if len(named) == 1 and not named[0].decorator_list else []
    return next((each for each in parameters if values.argument_for(each, call) is value), None)


def _uses(request: Request, holder: ast.Name | ast.arg) -> list[ast.Name] | None:
    """None for a global of a file that another may import."""
    if isinstance(holder, ast.arg):
        names = syntax.nodes(syntax.scope_of(holder), ast.Name)
        return [each for each in names if holder in scopes.bindings(each) and not syntax.is_binding(each)]
    owner, file = scopes.owner_of(holder), file_of(holder)
    importers = request.sources(rf"(?m)^\s*(from|import) .*\b{re.escape(file.path.stem)}\b")
    if isinstance(owner, ast.ClassDef) or (owner is file.tree and any(each is not file for each in importers)):
        return None
    return [each for each in scopes.occurrences(holder) if isinstance(each, ast.Name) and not syntax.is_binding(each)]


def _is_harmless_field(field: ast.Attribute) -> bool:
    """Of a loader, or of a progress bar around one."""
    is_counted = field.attr == "dataset" and scopes.name_of(syntax.parent(field)) == "len"
    return is_counted or field.attr in _SETTINGS or field.attr.startswith(("set_description", "set_postfix"))


def _only_looks(use: ast.Name) -> bool:
    above = syntax.parent(use)
    above = syntax.parent(above) if isinstance(above, ast.keyword | ast.List) else above
    is_given = isinstance(above, ast.Call) and bool(_LOOKS.fullmatch(scopes.name_of(above)))
    return is_given or isinstance(above, ast.Assert)


def _is_used_whole(name: ast.Name) -> bool:
    above = syntax.parent(name)
    is_own = isinstance(scopes.owner_of(name), ast.ListComp)
    return not (is_own or isinstance(above, ast.Attribute) or getattr(above, "func", None) is name)


def _is_a_transform(node: ast.AST) -> bool:
    """By its place. A field that stands anywhere else is taken for a number or a text."""
    above = syntax.parent(node) if isinstance(node, ast.expr) else None
    if isinstance(above, ast.List):
        return syntax.literal(node) is ...
    takes_one = isinstance(above, ast.Call) and scopes.name_of(above).endswith((".Lambda", ".Compose"))
    is_wrapped = takes_one and getattr(above, "func", None) is not node
    return is_wrapped or (isinstance(above, ast.keyword) and "transform" in (above.arg or ""))


def _splits_text(call: ast.Call) -> bool:
    return syntax.method(call) in ("split", "format")
