"""The blocks inside a step, whose statements are sorted one by one."""

import ast

from syncscope.source.python import text_of


def units(statements: list[ast.stmt]) -> list[ast.stmt]:
    """The body of a `with` counts statement by statement."""
    return [unit for each in statements for unit in (units(each.body) if isinstance(each, ast.With) else [each])]


def sides(branch: ast.If) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """An `elif` is left out, since it cannot stand alone."""
    return units(branch.body), [each for each in units(branch.orelse) if not text_of(each).startswith("elif")]


def following(statement: ast.stmt, branch: ast.If) -> list[ast.stmt]:
    """What runs after it on its side."""
    side = next(each for each in sides(branch) if statement in each)
    return side[side.index(statement) + 1 :]
