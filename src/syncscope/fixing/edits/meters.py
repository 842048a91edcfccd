"""`meter.update(loss.item())` takes the tensor, if the meter's class only does arithmetic with it."""

import ast

from syncscope.fixing import syntax
from syncscope.fixing.changes import KEPT, Change, DeclinedError, Edit, Replace, Request
from syncscope.fixing.flow import makers
from syncscope.fixing.project import Project
from syncscope.fixing.reads import is_number, only_read, scaled

_ARITHMETIC = (ast.Assign, ast.AugAssign, ast.BinOp, ast.Name, ast.Attribute, ast.Constant, ast.expr_context)
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div)


def fits(request: Request) -> bool:
    return isinstance(request.line, ast.Expr) and syntax.method(request.line.value) == "update"


def defer(request: Request) -> Edit:
    project, statement = request.project, request.statement
    read = only_read(project, statement)
    call = syntax.parent(scaled(project, read))
    if not isinstance(call, ast.Call) or call is not getattr(statement, "value", None) or read.kind != "float":
        raise DeclinedError("the meter is not given the number itself, or that is a count")
    others = [*call.args[1:], *(each.value for each in call.keywords)]
    if not syntax.is_inside(read.call, call.args[0]) or not all(is_number(project, each) for each in others):
        raise DeclinedError("the meter's other arguments may not be numbers")
    if project.mentions(r"inference_mode|pickle|asdict|vars\(|getattr\("):
        raise DeclinedError("the meter may be stored or updated in ways that a tensor would not survive")

    meter = syntax.receiver(call)
    instances = makers(project, meter)
    own, update = _class_of(project, instances)
    holding = _fields_with_tensors(update)
    hot = next(iter(syntax.loops_around(statement)), syntax.scope_of(statement))
    changes: list[Change] = [read.left_on_gpu(".detach().double()" + ("" if read.is_reduced else ".squeeze()"))]
    for use in project.attributes:
        is_inner = syntax.class_of(use) is own and ast.unparse(use.value) == "self"
        if use.attr == "__dict__" and not (is_inner and syntax.method(syntax.parent(syntax.parent(use))) == "format"):
            raise DeclinedError(f"line {use.lineno} may read all of the meter's fields")
        is_method = getattr(syntax.parent(use), "func", None) is use
        if use.attr not in holding or is_method or syntax.is_inside(use, update) or project.name_of(use):
            continue
        if syntax.is_binding(use) and not isinstance(syntax.parent(use), ast.AugAssign):
            continue
        owners = set() if is_inner else makers(project, use.value)
        if owners and owners.isdisjoint(instances) and all(isinstance(each, ast.Call) for each in owners):
            continue
        if syntax.is_inside(use, hot) and not _is_conditional(use, hot):
            raise DeclinedError(f"line {use.lineno} needs the meter's value in every step")
        if _is_only_formatted(use):
            continue
        is_divided = isinstance(getattr(syntax.parent(use), "op", None), ast.Div)
        if syntax.is_binding(use) or not ((owners and owners <= instances) or (is_inner and is_divided)):
            raise DeclinedError(f"line {use.lineno} uses `{ast.unparse(use)}`, which may then be a tensor")
        changes.append(Replace(use, f"float({KEPT})", use))
    return Edit(f"Keep `{ast.unparse(meter)}` on the GPU until it is used", changes)


def _class_of(project: Project, instances: set[ast.AST]) -> tuple[ast.ClassDef, ast.FunctionDef]:
    classes = {project.definition(each.func) if isinstance(each, ast.Call) else None for each in instances}
    own = classes.pop()
    if classes or not isinstance(own, ast.ClassDef) or {*map(ast.unparse, own.bases)} - {"object"}:
        raise DeclinedError("the meter's class is not one plain class of the project")
    for update in own.body:
        if isinstance(update, ast.FunctionDef) and update.name == "update" and len(update.args.args) > 1:
            body = update.body[bool(ast.get_docstring(update)) :]
            if all(isinstance(node, _ARITHMETIC + _OPERATORS) for each in body for node in ast.walk(each)):
                return own, update
    raise DeclinedError(f"{own.name}.update does more than arithmetic")


def _fields_with_tensors(update: ast.FunctionDef) -> set[str]:
    holding, aliases = {update.args.args[1].arg}, {update.args.args[1].arg}
    statements = [each for each in update.body if isinstance(each, ast.Assign | ast.AugAssign)]
    for each in statements * len(statements):
        targets = {*map(ast.unparse, each.targets if isinstance(each, ast.Assign) else [each.target])}
        if holding.intersection(map(ast.unparse, syntax.nodes(each.value, ast.expr))):
            holding |= targets
        if isinstance(each, ast.AugAssign) and targets & aliases:
            raise DeclinedError("the meter would change the caller's tensor in place")
        if isinstance(each, ast.Assign) and ast.unparse(each.value) in holding:
            aliases |= targets | {ast.unparse(each.value)}
    return {name.removeprefix("self.") for name in holding if name.startswith("self.")}


def _is_conditional(use: ast.AST, loop: ast.AST) -> bool:
    branches = [each for each in syntax.ancestors(use) if isinstance(each, ast.If) and syntax.is_inside(each, loop)]
    return any(not syntax.is_inside(use, each.test) for each in branches)


def _is_only_formatted(use: ast.expr) -> bool:
    """In an f-string, a tensor with no dimensions prints as its number does."""
    above = next(each for each in syntax.ancestors(use) if not isinstance(getattr(each, "op", None), _OPERATORS))
    return isinstance(above, ast.FormattedValue) and above.conversion == -1
