"""An edit, and the few kinds of change to the source that edits are made of."""

import ast
from dataclasses import dataclass, field

from syncscope.findings.report import Finding
from syncscope.fixing import syntax
from syncscope.fixing.project import Project, source_of

KEPT = "__kept__"


class DeclinedError(Exception):
    """The edit cannot be written with certainty. The message says why, to the user."""


@dataclass(frozen=True)
class Replace:
    """In `code`, KEPT stands for `kept`, which is the expression itself or a part of it, as it is written."""

    node: ast.expr
    code: str
    kept: ast.expr | None = None


@dataclass(frozen=True)
class SetKeyword:
    node: ast.Call
    name: str
    code: str | None  # None removes it


@dataclass(frozen=True)
class Insert:
    node: ast.stmt
    code: str
    after: bool = False


@dataclass(frozen=True)
class Remove:
    node: ast.stmt


@dataclass(frozen=True)
class Guard:
    node: ast.stmt
    condition: str


Change = Replace | SetKeyword | Insert | Remove | Guard


@dataclass
class Edit:
    title: str
    changes: list[Change]
    gives_up: str = ""  # What it changes besides the speed. Any makes it unsafe.
    redraws: bool = False  # Other random numbers are drawn, so results can only be alike.
    may_cost: bool = False  # It adds work of its own, which can hide what other edits gain.
    is_guess: bool = False  # For what the recording does not show yet
    findings: list[Finding] = field(default_factory=list)


@dataclass(frozen=True)
class Request:
    """What an edit is made from."""

    project: Project
    finding: Finding
    line: ast.stmt | None  # The statement of the finding's location, checked against the recording
    peers: frozenset[ast.stmt]  # Those of all findings with the same kind of fix

    @property
    def statement(self) -> ast.stmt:
        if self.line is None:
            raise DeclinedError("the recording does not give its line in this project")
        return self.line


def set_keyword(call: ast.Call, name: str, code: str) -> list[Change]:
    """Nothing if it is set so already. What the program works out is not overruled."""
    given = syntax.keyword(call, name)
    if given is not None and ast.dump(given) == ast.dump(ast.parse(code, mode="eval").body):
        return []
    if given is None and syntax.has_unpacking(call):
        raise DeclinedError(f"the call on line {call.lineno} unpacks arguments, which may hold {name}")
    if given is not None and not isinstance(given, ast.Constant):
        raise DeclinedError(f"{name} is set to `{ast.unparse(given)}` on line {given.lineno}; change that")
    return [SetKeyword(call, name, code)]


def importing_torch(node: ast.AST) -> list[Change]:
    """What it takes for `torch` to be known at a node."""
    tree = source_of(node).tree
    for each in tree.body:
        names = each.names if isinstance(each, ast.Import) and each.lineno <= syntax.position(node)[0] else []
        if any(name.name.partition(".")[0] == "torch" and not name.asname for name in names):
            return []
    return [Insert(last_import(tree, syntax.position(node)[0]), "import torch", after=True)]


def last_import(tree: ast.Module, before: float) -> ast.stmt:
    """The end of the run of imports that brings torch in: a script may have to set variables before that."""
    imports: list[ast.stmt] = [
        each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom) and each.lineno <= before
    ]
    if not imports:
        raise DeclinedError(f"{source_of(tree).path.name} has no imports at its top to put it after")
    at = tree.body.index(next((each for each in imports if "torch" in ast.unparse(each)), imports[-1]))
    while at + 1 < len(tree.body) and tree.body[at + 1] in imports:
        at += 1
    return tree.body[at]
