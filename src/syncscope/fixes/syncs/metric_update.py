"""A torchmetrics metric computes its value only on the steps that use it. The words are in the catalogue."""

import ast

from syncscope.fixes.change import Change
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import text_of

# Lightning hands the logger the values of these steps alone.
_IS_LOGGED = "(self.global_step + 1) % self.trainer.log_every_n_steps == 0"


def _write(request: Request) -> Change:
    change = Change("Update the metric without computing it", [], "The metric has no value for most single steps.")
    reasons = ["the line does not call a metric"]
    for call in _calls(request):
        try:
            change.edits += _edits(change, call)
        except DeclinedError as error:
            reasons.append(str(error))
    if not change.edits:
        raise DeclinedError(reasons[-1])
    return change


def _calls(request: Request) -> list[ast.Call]:
    if request.facts:
        nodes = [
            request.node_at(each.stack[-1]) for each in request.facts.metrics if each.stack and each.per_step >= 0.5
        ]
        return [each for each in dict.fromkeys(nodes) if isinstance(each, ast.Call)]
    # The line is known to call a metric, so that is the one object it calls.
    held = [call for call in syntax.calls_in(request.statement) if values.stores(call.func)]
    return held if len(held) == 1 else []


def _edits(change: Change, call: ast.Call) -> list[Edit]:
    statement, metric = syntax.statement_of(call), text_of(call.func)
    update = f"{metric}.update({', '.join(map(text_of, [*call.args, *call.keywords]))})"
    if isinstance(statement, ast.Expr) and statement.value is call:
        if any(syntax.literal(syntax.keyword(each, "on_step")) is not False for each in _logs_of(call.func)):
            return _when_logged(statement, update)
        return [editing.replace(call.func, call.func, ".update")]
    if isinstance(statement, ast.Expr) and _is_log(statement.value) and syntax.parent(call) is statement.value:
        assert isinstance(statement.value, ast.Call)
        if syntax.literal(syntax.keyword(statement.value, "on_epoch")) is True:
            change.doubt("The epoch's mean of the logged values covers only the logged steps.", display_only=True)
        change.doubt("The logger gets the same values. The progress bar and callbacks see the last logged ones.")
        return _when_logged(statement, update)
    if isinstance(statement, ast.Assign) and statement.value is call and isinstance(statement.targets[0], ast.Name):
        return _when_used(statement, statement.targets[0], update)
    raise DeclinedError(f"line {call.lineno} uses the metric's value in every step")


def _when_logged(statement: ast.stmt, update: str) -> list[Edit]:
    if getattr(syntax.scope_of(statement), "name", "") != "training_step":
        raise DeclinedError(f"line {statement.lineno} logs the metric's value outside training_step")
    return [editing.enclose(f"if {_IS_LOGGED}:", statement), editing.insert_after(statement, f"else:\n    {update}")]


def _when_used(statement: ast.Assign, result: ast.Name, update: str) -> list[Edit]:
    """The value may be unused, or used under one later `if`, whose test can then be asked early."""
    uses = [each for each in scopes.occurrences(result) if each is not result]
    block = syntax.block_of(statement)
    later = block[block.index(statement) + 1 :]
    if not uses:
        return [editing.replace(statement, update)]
    for at, guard in enumerate(later):
        if isinstance(guard, ast.If) and all(
            any(syntax.is_inside(each, inner) for inner in guard.body) for each in uses
        ):
            asked = {each.id for each in syntax.nodes(guard.test, ast.Name)}
            changed = {
                name.id for each in later[:at] for name in syntax.nodes(each, ast.Name) if syntax.is_binding(name)
            }
            if asked.isdisjoint(changed) and not any(
                isinstance(each, ast.Call | ast.NamedExpr) for each in ast.walk(guard.test)
            ):
                header, other = f"if {ast.unparse(guard.test)}:", f"else:\n    {update}"
                return [editing.enclose(header, statement), editing.insert_after(statement, other)]
    raise DeclinedError(f"line {uses[0].lineno} uses the metric's value in every step")


def _is_log(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func) in ("self.log", "self.log_dict")


def _logs_of(metric: ast.expr) -> list[ast.Call]:
    """Given the metric itself, Lightning logs the value of its last call."""
    calls = filter(_is_log, syntax.nodes(syntax.scope_of(metric), ast.Call))
    return [call for call in calls if ast.unparse(metric) in map(ast.unparse, call.args)]


WRITER = Writer(_write, entries=["torchmetrics/batch-value"], rules=["costly-metrics"], unasked=True)
