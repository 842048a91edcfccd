"""An index that is uploaded at each use becomes a GPU tensor where it is made."""

import ast
import re

from syncscope.fixing import devices, syntax
from syncscope.fixing.changes import KEPT, Change, DeclinedError, Edit, Insert, Replace, Request, importing_torch
from syncscope.fixing.flow import origins
from syncscope.fixing.project import Project

# These give one array of whole numbers. A tuple of arrays, as from np.where, is an index of another kind.
_ONE_ARRAY = re.compile(r"(permutation|randperm|randint|integers|choice|arange|argsort)$|^random\.sample$")


def upload_index_once(request: Request) -> Edit:
    project = request.project
    names = [each for each in syntax.nodes(request.statement, ast.Name) if _indexed(each)]
    names = [each for each in names if syntax.statement_of(each) is request.statement and _is_array(project, each)]
    if len({each.id for each in names}) != 1:
        raise DeclinedError("the line has no one variable that is sure to be an array of indices")
    index, everywhere = names[0].id, syntax.occurrences(names[0])
    bindings = [each for each in everywhere if syntax.is_binding(each)]
    if len(bindings) != 1 or not isinstance(binding := bindings[0], ast.Name):
        raise DeclinedError(f"`{index}` is an argument, or is set in several places")
    made = syntax.statement_of(binding)

    tensors = []
    for use in everywhere:
        if use is binding or project.name_of(syntax.parent(use)) == "len":
            continue
        tensor, statement = _indexed(use), syntax.statement_of(use)
        is_alone = sum(syntax.statement_of(each) is statement for each in everywhere) == 1
        was_seen = statement in request.peers and is_alone and len(syntax.nodes(statement, ast.Subscript)) == 1
        if tensor is None or not (was_seen or devices.is_on_device(project, tensor)):
            raise DeclinedError(f"line {use.lineno} uses `{index}` for what may not be indexing a GPU tensor")
        tensors.append(syntax.root_of(tensor))
    anchor = next((each for each in tensors if _exists_before(each, made)), None)
    if anchor is None:
        raise DeclinedError(f"no tensor that `{index}` indexes exists yet where it is made, to take the device from")

    def sent(code: str) -> str:
        is_tensor = project.name_of(syntax.assigned_value(binding) or binding).startswith("torch.")
        return (
            f"{code if is_tensor else f'torch.as_tensor({code})'}.to({ast.unparse(anchor)}.device, non_blocking=True)"
        )

    change: Change
    if value := syntax.assigned_value(binding):
        change = Replace(value, sent(KEPT), value)
    elif isinstance(made, ast.For) and made.target is binding and syntax.method(made.iter) in ("reshape", "view"):
        change = Replace(made.iter, sent(KEPT), made.iter)
    elif isinstance(made, ast.For) and syntax.is_inside(binding, made.target):
        change = Insert(made.body[0], f"{index} = {sent(index)}")
    else:
        raise DeclinedError(f"`{index}` is not set by a plain assignment or loop")
    return Edit(f"Upload the index `{index}` once", [*importing_torch(made), change])


def _indexed(name: ast.AST) -> ast.expr | None:
    above = syntax.parent(name)
    above = syntax.parent(above) if isinstance(above, ast.Tuple) else above
    return above.value if isinstance(above, ast.Subscript) and above.value is not name else None


def _is_array(project: Project, index: ast.Name) -> bool:
    def fits(node: ast.AST, path: tuple[object, ...]) -> bool:
        if isinstance(numbers := syntax.literal(node), list):
            return not path and bool(numbers) and all(type(each) is int for each in numbers)
        name = project.name_of(node) or syntax.method(node)
        if name == "numpy.array_split" and isinstance(node, ast.Call) and node.args and len(path) == 1:
            return all(fits(*each) for each in origins(project, node.args[0]))
        if syntax.method(node) in ("reshape", "view", "split", "chunk") and len(path) <= 1:
            return all(fits(*each) for each in origins(project, syntax.receiver(node)))
        return bool(_ONE_ARRAY.search(name)) and not path and name not in ("random.randint", "random.choice")

    return all(fits(*each) for each in origins(project, index))


def _exists_before(tensor: ast.expr, statement: ast.stmt) -> bool:
    if not isinstance(tensor, ast.Name) or syntax.scope_of(tensor) is not syntax.scope_of(statement):
        return False
    blocks = [each for each in (statement, *syntax.ancestors(statement)) if isinstance(each, ast.stmt)]
    before = [each for block in blocks for each in syntax.earlier(block)]
    bindings = [each for each in syntax.occurrences(tensor) if syntax.is_binding(each)]
    is_set = any(isinstance(each, ast.arg) or syntax.statement_of(each) in before for each in bindings)
    return is_set and all(syntax.position(each) < syntax.position(statement) for each in bindings)
