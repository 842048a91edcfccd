"""A moving average of all weights in one call."""

import ast
import itertools
import re
from typing import NamedTuple

from syncscope.fixes.change import Change
from syncscope.fixes.program import models
from syncscope.fixes.recipe import Example, Recipe
from syncscope.fixes.writing import Request, Writer
from syncscope.source import editing, scopes, syntax, values
from syncscope.source.edits import DeclinedError, Edit
from syncscope.source.python import text_of

FOREACH_AVERAGE = Recipe(
    kind="foreach-average",
    sentence=(
        "Update all tensors in one call: `torch._foreach_lerp_(averages, weights, 1 - decay)`, on two lists that you "
        "make once, under torch.no_grad(). For another update, use its torch._foreach_ version."
    ),
    gives_up="The last bits of the average may differ.",
    example=Example(
        setup='averages, decay = [torch.zeros(256, device="cuda") for _ in range(8)], 0.9',
        before=(
            "weights = list(x[:8])\nfor average, weight in zip(averages, weights):\n"
            "    average.mul_(decay).add_(weight, alpha=1 - decay)"
        ),
        after="weights = list(x[:8])\ntorch._foreach_lerp_(averages, weights, 1 - decay)",
        result="averages",
    ),
)


_OVER_WEIGHTS = r"param|state_dict|buffers|shadow|weights"


class _Update(NamedTuple):
    """`average` moves towards `weight` by `share`."""

    average: ast.expr
    weight: ast.expr
    share: ast.expr


def _write(request: Request) -> Change:
    """The loop still chooses the tensors, and one call after it does the work."""
    if request.finding is None:
        models.on_gpu(request)
    change = Change("Update the moving average in one call", [], FOREACH_AVERAGE.gives_up or "")
    for file in request.sources(r"lerp_|1(\.0?)? ?- ?\w"):
        for statement in file.nodes:
            if isinstance(statement, ast.Expr | ast.Assign) and (update := _update_in(statement)):
                change.edits += _edits(statement, update)
    if not change.edits:
        raise DeclinedError("no loop of the project is written as `average * decay + weight * (1 - decay)`")
    return change


def _edits(statement: ast.stmt, update: _Update) -> list[Edit]:
    loop = next(iter(syntax.loops_around(statement)), None)
    if (
        not isinstance(loop, ast.For)
        or loop.orelse
        or not re.search(_OVER_WEIGHTS, ast.unparse(values.value_of(loop.iter)))
    ):
        return []
    varying = {each.id for each in syntax.nodes(loop, ast.Name) if syntax.is_binding(each)}
    is_last = all(
        each is syntax.block_of(each)[-1]
        for each in (statement, *syntax.ancestors(statement))
        if isinstance(each, ast.stmt) and each is not loop and syntax.is_inside(each, loop)
    )
    if not is_last or any(each.id in varying for each in syntax.nodes(update.share, ast.Name)):
        return []
    averages, weights = (scopes.unused_name(loop, each) for each in ("averages", "weights"))
    collect = f"{averages}.append({text_of(update.average)})\n{weights}.append({text_of(update.weight)})"
    call = f"torch._foreach_lerp_({averages}, {weights}, {text_of(update.share)})"
    return [
        *editing.importing(loop, "torch"),
        editing.insert_before(loop, f"{averages}, {weights} = [], []"),
        editing.replace_lines(statement, statement, collect),
        editing.insert_after(loop, call),
    ]


def _update_in(statement: ast.Expr | ast.Assign) -> _Update | None:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(average, "lerp_"), [weight, share], [])):
            return _Update(average, weight, share)
        case ast.Expr(
            ast.Call(ast.Attribute(ast.Call(ast.Attribute(average, "mul_"), [decay]), "add_"), [added], named)
        ):
            terms = [(added, named[0].value)] if [each.arg for each in named] == ["alpha"] else _factors(added)
            return next((_Update(average, *each) for each in terms if _sum_to_one(decay, each[1])), None)
        case ast.Expr(ast.Call(ast.Attribute(average, "copy_"), [ast.BinOp(left, ast.Add(), right)])):
            return _mixture(average, left, right)
        case ast.Assign([ast.Attribute(attr="data") as average], ast.BinOp(left, ast.Add(), right)):
            return _mixture(average, left, right)
    return None


def _mixture(average: ast.expr, *terms: ast.expr) -> _Update | None:
    for old, new in (terms, terms[::-1]):
        for (kept, decay), (weight, share) in itertools.product(_factors(old), _factors(new)):
            is_average = ast.unparse(kept).removesuffix(".data") == ast.unparse(average).removesuffix(".data")
            if is_average and _sum_to_one(decay, share):
                return _Update(average, weight, share)
    return None


def _factors(node: ast.expr) -> list[tuple[ast.expr, ast.expr]]:
    is_product = isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult)
    return [(node.left, node.right), (node.right, node.left)] if is_product and isinstance(node, ast.BinOp) else []


def _sum_to_one(*shares: ast.expr) -> bool:
    return any(
        isinstance(one, ast.BinOp)
        and isinstance(one.op, ast.Sub)
        and syntax.literal(one.left) == 1
        and ast.unparse(one.right) == ast.unparse(other)
        for one, other in (shares, shares[::-1])
    )


WRITER = Writer(_write, [FOREACH_AVERAGE], unasked=True)
