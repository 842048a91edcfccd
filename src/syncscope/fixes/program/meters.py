"""A meter can take a tensor for a number, if its `update` only does arithmetic."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.program.reads import Read, number_kind
from syncscope.fixes.writing import Request
from syncscope.source import editing, syntax, values
from syncscope.source.edits import DeclinedError
from syncscope.source.python import text_of

_ARITHMETIC = (ast.Assign, ast.AugAssign, ast.BinOp, ast.Name, ast.Attribute, ast.Constant, ast.expr_context)
_OPERATORS = (ast.Add, ast.Sub, ast.Mult, ast.Div)


def give_tensor(request: Request, read: Read, call: ast.Call) -> Change:
    if read.kind != "float" or call.args[:1] != [read.whole]:
        raise DeclinedError("the meter is not given the number first, or that is a count")
    if not all(number_kind(request, each) for each in (*call.args[1:], *(each.value for each in call.keywords))):
        raise DeclinedError("the meter's other arguments may not be numbers")
    meter, update = text_of(syntax.receiver(call)), _update_of(request, read, call)
    fields = _fields_with_tensors(update)
    change = Change(
        f"Keep `{meter}` on the GPU until it is used", read.left_on_gpu(request, widened=True, squeezed=True)
    )
    # A meter is handed around, so no search of the source finds all of its uses.
    change.doubt(f"`{meter}` holds tensors. Code that needs Python's numbers from it, as for JSON, must call float().")
    if any(fields.values()):
        change.doubt("The last digit of its average may differ.")  # A GPU divides by way of the reciprocal.
    hot = next(iter(syntax.loops_around(call)), syntax.scope_of(call))
    for file in request.sources(rf"\.({'|'.join(fields)})\b(?!\()"):
        for use in file.nodes:
            if not isinstance(use, ast.Attribute) or use.attr not in fields or syntax.is_inside(use, update):
                continue
            is_own = text_of(use.value) == meter
            if is_own and syntax.is_inside(use, hot) and not _is_conditional(use, hot):
                raise DeclinedError(f"line {use.lineno} needs the meter's value in every step")
            is_other_class = values.is_field(use) and syntax.class_of(use) is not syntax.parent(update)
            made = values.value_of(use.value)
            is_another = isinstance(made, ast.Call) and made is not values.value_of(syntax.receiver(call))
            is_called = getattr(syntax.parent(use), "func", None) is use
            # A quotient is a float in every meter of the class, while another meter's sum may be an int.
            if (is_own or fields[use.attr]) and not (
                is_other_class or is_another or is_called or syntax.is_binding(use)
            ):
                change.edits += [] if _stays(use) else [editing.replace(use, "float(", use, ")")]
    return change


def _update_of(request: Request, read: Read, call: ast.Call) -> ast.FunctionDef:
    """The class is the one that the facts name, or that the meter is made of in plain sight."""
    places = {each.goes_to.place for each in request.transfers_in(read.call) if each.goes_to and each.goes_to.place}
    found: list[ast.AST | None] = [file.statement_at(each.line) for each in places if (file := request.file(each.file))]
    seen = [each.names.get(ast.unparse(syntax.receiver(call))) for each in request.transfers_in(read.call)]
    made = values.value_of(syntax.receiver(call))
    names = [each.type for each in seen if each] or ([ast.unparse(made.func)] if isinstance(made, ast.Call) else [])
    if not found and names:
        name = names[0].rpartition(".")[2]
        classes = [
            each for file in request.sources(r"def update\(") for each in file.nodes if isinstance(each, ast.ClassDef)
        ]
        found = [
            each for own in classes if own.name == name for each in own.body if getattr(each, "name", "") == "update"
        ]
    if len(found) != 1 or not isinstance(update := found[0], ast.FunctionDef) or len(update.args.args) < 2:
        raise DeclinedError("the meter's class was not found in this project")
    body = update.body[bool(ast.get_docstring(update)) :]
    if not all(isinstance(node, _ARITHMETIC + _OPERATORS) for each in body for node in ast.walk(each)):
        raise DeclinedError("the meter's update() does more than arithmetic")
    return update


def _fields_with_tensors(update: ast.FunctionDef) -> dict[str, bool]:
    """With whether each is a quotient."""
    holding, aliases, quotients = {update.args.args[1].arg}, {update.args.args[1].arg}, set()
    statements = [each for each in update.body if isinstance(each, ast.Assign | ast.AugAssign)]
    for each in statements * len(statements):
        targets = {*map(ast.unparse, each.targets if isinstance(each, ast.Assign) else [each.target])}
        if holding.intersection(map(ast.unparse, syntax.nodes(each.value, ast.expr))):
            holding |= targets
        if isinstance(getattr(each.value, "op", None), ast.Div):
            quotients |= targets
        if isinstance(each, ast.AugAssign) and targets & aliases:
            raise DeclinedError("the meter would change the caller's tensor in place")
        if isinstance(each, ast.Assign) and ast.unparse(each.value) in holding:
            aliases |= targets | {ast.unparse(each.value)}
    return {name.removeprefix("self."): name in quotients for name in sorted(holding) if name.startswith("self.")}


def _is_conditional(use: ast.AST, loop: ast.AST) -> bool:
    branches = [each for each in syntax.ancestors(use) if isinstance(each, ast.If) and syntax.is_inside(each, loop)]
    return any(not syntax.is_inside(use, each.test) for each in branches)


def _stays(use: ast.expr) -> bool:
    """In an f-string, a tensor with no dimensions prints as its number does. One with a method called is a tensor."""
    above = next(each for each in syntax.ancestors(use) if not isinstance(getattr(each, "op", None), _OPERATORS))
    return isinstance(above, ast.Attribute) or (isinstance(above, ast.FormattedValue) and above.conversion == -1)
