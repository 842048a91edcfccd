"""A number that is summed, listed or only logged stays on the GPU, and is read just before each line that uses it."""

import ast
import re

from syncscope.fixing import syntax
from syncscope.fixing.changes import KEPT, Change, DeclinedError, Edit, Insert, Replace, Request
from syncscope.fixing.project import Project
from syncscope.fixing.reads import Read, only_read, scaled

_KEEP_NO_LIST = re.compile(
    r"sum|min|max|print|sorted|list|numpy\.(mean|median|std|sum|array|average)|statistics\.\w+|torch\.tensor"
)


def defer(request: Request) -> Edit:
    project, statement = request.project, request.statement
    read = only_read(project, statement)
    value = scaled(project, read)
    above = syntax.parent(value)
    in_float64 = ".detach().double()" if read.kind == "float" else ".detach().long()"
    if isinstance(above, ast.Call) and syntax.method(above) == "append" and isinstance(statement, ast.Expr):
        variable = _variable(project, syntax.receiver(above))
        suffix = in_float64 if value is not read.call else ".detach()" if read.is_reduced else ".detach().clone()"
        uses = _uses_of_list(project, variable, statement)
        reads = _reads_of_list(variable, statement, uses, read.kind)
    else:
        variable, is_sum = _summed_or_set(project, statement, value)
        suffix = in_float64 if is_sum or value is not read.call else ".detach().clone()"
        uses = _uses_of_number(variable, statement, read, is_sum)
        reading = f"{variable.id} = {read.kind}({variable.id})"
        reads = [Insert(each, reading) for each in _places_to_read(variable, statement, uses)]
    return Edit(f"Keep `{variable.id}` on the GPU until it is used", [read.left_on_gpu(suffix), *reads])


def _variable(project: Project, target: ast.expr) -> ast.Name:
    if not isinstance(target, ast.Name):
        raise DeclinedError(f"`{ast.unparse(target)}` is not a plain variable, so its uses cannot all be found")
    scope = syntax.scope_of(target)
    is_shared = syntax.owner_of(target) is not scope or any(
        syntax.scope_of(each) is not scope or isinstance(each, ast.arg) for each in syntax.occurrences(target)
    )
    is_imported = isinstance(scope, ast.Module) and scope is not project.script.tree
    if is_shared or is_imported or project.mentions(r"\b(locals|globals|vars)\(\)"):
        raise DeclinedError(f"other code can see `{target.id}`, and may need Python's numbers in it")
    return target


def _summed_or_set(project: Project, statement: ast.stmt, value: ast.expr) -> tuple[ast.Name, bool]:
    match statement:
        case ast.AugAssign(target=target, op=ast.Add() | ast.Sub()) if statement.value is value:
            return _variable(project, target), True
        case ast.Assign(targets=[target], value=ast.BinOp(left=left, op=ast.Add(), right=right)) if right is value:
            if ast.unparse(left) == ast.unparse(target):
                return _variable(project, target), True
        case ast.Assign(targets=[target]) if statement.value is value:
            return _variable(project, target), False
    raise DeclinedError("the number is used at once")


def _uses_of_number(variable: ast.Name, statement: ast.stmt, read: Read, is_sum: bool) -> list[ast.AST]:
    uses: list[ast.AST] = []
    others = [each for each in syntax.occurrences(variable) if not syntax.is_inside(each, statement)]
    for each in others:
        if not syntax.is_binding(each):
            uses.append(each)
            continue
        above = syntax.parent(each)
        start = syntax.literal(above.value if isinstance(above, ast.AugAssign) else syntax.assigned_value(each))
        if isinstance(above, ast.AugAssign) and (isinstance(above.op, ast.Div) and read.kind == "float"):
            uses.append(each)
        elif isinstance(above, ast.AugAssign) or type(start) not in ({int} if read.kind == "int" else {int, float}):
            raise DeclinedError(f"line {each.lineno} also sets `{variable.id}`, to what may be of another type")
    if is_sum and not any(syntax.is_binding(each) and each.lineno < statement.lineno for each in others):
        raise DeclinedError(f"`{variable.id}` does not start from a number")
    return uses


def _uses_of_list(project: Project, variable: ast.Name, statement: ast.stmt) -> list[ast.AST]:
    everywhere = [each for each in syntax.occurrences(variable) if each is not variable]
    starts = [each for each in everywhere if syntax.is_binding(each)]
    if not starts or any(syntax.literal(syntax.assigned_value(each)) != [] for each in starts):
        raise DeclinedError(f"`{variable.id}` does not always start as an empty list")
    if any(len(getattr(syntax.statement_of(each), "targets", "")) > 1 for each in starts):
        raise DeclinedError(f"`{variable.id}` has another name too")
    uses: list[ast.AST] = []
    for each in everywhere:
        above, call = syntax.parent(each), syntax.called_on(each)
        name = project.name_of(above) if isinstance(above, ast.Call) else ""
        if each in starts or name == "len" or (call and syntax.method(call) == "clear"):
            continue
        keeps_nothing = bool(_KEEP_NO_LIST.fullmatch(name)) or isinstance(
            above, ast.FormattedValue | ast.If | ast.IfExp
        )
        keeps_nothing |= isinstance(above, ast.Subscript) and not syntax.is_binding(above)
        # A list that is handed on must get no more tensors.
        repeats = [loop for loop in syntax.loops_around(each) if syntax.is_inside(statement, loop)]
        is_anew = not repeats or any(syntax.statement_of(start) in repeats[0].body for start in starts)
        if call or not (keeps_nothing or (is_anew and each.lineno > statement.lineno)):
            raise DeclinedError(f"line {each.lineno} changes `{variable.id}` or hands it on, while it still grows")
        uses.append(each)
    return uses


def _reads_of_list(variable: ast.Name, statement: ast.stmt, uses: list[ast.AST], kind: str) -> list[Change]:
    """A line that takes the last few values reads only those, or a long run would get slower and slower."""
    item = "each" if variable.id == "value" else "value"
    changes: list[Change] = []
    whole = []
    for use in uses:
        part = syntax.parent(use)
        if not isinstance(part, ast.Subscript) or part.value is not use:
            whole.append(use)
            continue
        _places_to_read(variable, statement, [use])
        is_slice = isinstance(part.slice, ast.Slice)
        changes.append(Replace(part, f"[{kind}({item}) for {item} in {KEPT}]" if is_slice else f"{kind}({KEPT})", part))
        if not is_slice and type(syntax.literal(part.slice)) is not int:
            raise DeclinedError(f"line {part.lineno} indexes `{variable.id}` with what may be a slice")
    reading = f"{variable.id} = [{kind}({item}) for {item} in {variable.id}]"
    return changes + [Insert(each, reading) for each in _places_to_read(variable, statement, whole)]


def _places_to_read(variable: ast.Name, statement: ast.stmt, uses: list[ast.AST]) -> list[ast.stmt]:
    hot = next(iter(syntax.loops_around(statement)), syntax.scope_of(statement))
    places: list[ast.stmt] = []
    for use in uses:
        place = syntax.statement_of(use)
        while isinstance(above := syntax.parent(place), ast.If) and _is_elif(place, above):
            place = above
        outer = [each for each in (place, *syntax.ancestors(place)) if isinstance(each, ast.stmt)]
        if any(isinstance(each, ast.While) and syntax.is_inside(use, each.test) for each in outer):
            raise DeclinedError(f"a loop's condition needs `{variable.id}` on line {place.lineno}")
        branches = [each for each in outer[1:] if isinstance(each, ast.If) and syntax.is_inside(each, hot)]
        if syntax.is_inside(place, hot) and all(syntax.is_inside(statement, each) for each in branches):
            raise DeclinedError(f"line {place.lineno} needs `{variable.id}` in every step")
        if not any(_covers(earlier, outer, statement) for earlier in places):
            if not _is_set_before(variable, outer):
                raise DeclinedError(f"`{variable.id}` may not be set yet on line {place.lineno}")
            places.append(place)
    return places


def _is_elif(inner: ast.stmt, outer: ast.If) -> bool:
    return outer.orelse == [inner] and inner.col_offset == outer.col_offset


def _covers(reading: ast.stmt, outer: list[ast.stmt], statement: ast.stmt) -> bool:
    """Whether a read before one statement always comes before another, with no new tensor in between."""
    block = syntax.block_of(reading)
    later = next((each for each in outer if each in block), None)
    between = block[block.index(reading) : block.index(later) + 1] if later else []
    return bool(between) and not any(syntax.is_inside(statement, each) for each in between)


def _is_set_before(variable: ast.Name, outer: list[ast.stmt]) -> bool:
    """A use may stand in `x if ready else 0`, but the read before it does not."""
    before = [each for block in outer for each in syntax.earlier(block)]
    sets = [syntax.statement_of(each) for each in syntax.occurrences(variable) if syntax.is_binding(each)]
    is_conditional = any(isinstance(each, ast.IfExp | ast.BoolOp | ast.If) for each in ast.walk(outer[0]))
    return not is_conditional or any(each in before for each in sets)
