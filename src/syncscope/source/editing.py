"""The usual edits of Python source. New code takes on the indentation and the line ends of its file."""

import ast
import re
from pathlib import Path

from syncscope.source import syntax
from syncscope.source.edits import DeclinedError, Edit, Kept
from syncscope.source.python import PythonFile, file_of

_LONG_LINE = 100
_FILLING = re.compile(r"(?:\s|#[^\r\n]*|\\\r?\n)*")
_CLOSED = re.compile(r"(?:(?:\s|#[^\r\n]*|\\\r?\n)*\))*")


def kept(node: ast.AST) -> Kept:
    file = file_of(node)
    # Before Python 3.12, positions inside some f-strings are wrong.
    if any(isinstance(each, ast.JoinedStr) for each in syntax.ancestors(node)) and isinstance(node, ast.expr):
        try:
            is_there = ast.unparse(ast.parse(f"({file.text_of(node)})")) == ast.unparse(node)
        except SyntaxError:
            is_there = False
        if not is_there:
            raise DeclinedError(f"line {node.lineno} of {file.path.name} is inside an f-string of several lines")
    return Kept(*file.span(node))


def kept_lines(first: ast.stmt, last: ast.stmt | None = None, indent: str | None = None) -> Kept:
    """Whole statements, to move or to indent anew."""
    file = file_of(first)
    return Kept(*file.lines_span(first, last), ("", "") if indent is None else (file.indent_of(first), indent))


def replace(node: ast.AST, *parts: str | ast.AST) -> Edit:
    """A part that is a node stands for its text, with the other edits in it: `replace(x, "float(", x, ")")`."""
    whole = kept(node)
    own = tuple(each if isinstance(each, str) else kept(each) for each in parts)
    return Edit(file_of(node).path, whole.start, whole.end, own)


def replace_by_call(node: ast.expr, function: str, arguments: list[str]) -> Edit:
    """The arguments get a line of their own if they would make a long one."""
    file, listed = file_of(node), ", ".join(arguments)
    if node.col_offset + len(function) + len(listed) > _LONG_LINE:
        margin = file.newline + file.indent_of(syntax.statement_of(node))
        listed = f"{margin}{file.indent_unit}{listed}{margin}"
    return replace(node, f"{function}({listed})")


def operand(node: ast.expr) -> list[str | ast.AST]:
    """Parts for `replace`, after which a dot can follow."""
    return [node] if syntax.is_primary(node) else ["(", node, ")"]


def replace_lines(first: ast.stmt, last: ast.stmt, *parts: str | Kept) -> Edit:
    """A part that is text is whole lines of code, written as if at the margin."""
    file = file_of(first)
    start, end = file.lines_span(first, last)
    own: list[str | Kept] = []
    for at, part in enumerate(parts):
        own.append(part if isinstance(part, Kept) else laid_out(file, part, file.indent_of(first)))
        if isinstance(part, Kept) and at + 1 < len(parts) and file.text[part.end - 1] not in "\r\n":
            own.append(file.newline)
    return Edit(file.path, start, end, tuple(own))


def laid_out(file: PythonFile, code: str, indent: str) -> str:
    """`code` is indented by fours."""
    lines = [(len(line) - len(line.lstrip(" ")), line.lstrip(" ")) for line in code.split("\n")]
    return "".join((line and indent + file.indent_unit * (depth // 4) + line) + file.newline for depth, line in lines)


def insert_before(statement: ast.stmt, code: str) -> Edit:
    return replace_lines(statement, statement, code, kept_lines(statement))


def insert_after(statement: ast.stmt, code: str) -> Edit:
    return replace_lines(statement, statement, kept_lines(statement), code)


def enclose(header: str, first: ast.stmt, last: ast.stmt | None = None) -> Edit:
    """Puts statements under a line such as `if ready:` or `with lock:`."""
    file = file_of(first)
    body = kept_lines(first, last, file.indent_of(first) + file.indent_unit)
    return replace_lines(first, last or first, header, body)


def remove(statement: ast.stmt) -> Edit:
    return replace_lines(statement, statement, *["pass"] * (len(syntax.block_of(statement)) == 1))


def new_file(path: Path, text: str) -> Edit:
    return Edit(path, 0, 0, (text,))


def set_keyword(call: ast.Call, name: str, code: str) -> list[Edit]:
    """Nothing if it is set so already. The caller must know that no `**options` holds it."""
    given = syntax.keyword(call, name)
    if given is None:
        return [add_argument(call, f"{name}={code}")]
    return [] if ast.unparse(given) == ast.unparse(ast.parse(code)) else [replace(given, code)]


def add_argument(call: ast.Call, code: str) -> Edit:
    """It comes last, and gets a line of its own if the last one has."""
    file, end = file_of(call), kept(call).end - 1
    arguments = sorted([*call.args, *call.keywords], key=syntax.position)
    if not arguments:
        return Edit(file.path, end, end, (code,))
    start, after = file.span(arguments[-1])
    if after > end:  # A generator that is the only argument shares the call's brackets.
        return replace(arguments[-1], "(", arguments[-1], f", {code})")
    after = _past(_CLOSED, file.text, after, end)
    margin = file.text[file.text.rfind("\n", 0, start) + 1 : start]
    comma = _past(_FILLING, file.text, after, end)
    line_end = file.text.find("\n", comma, end) + 1
    if not margin.strip() and file.text[comma] == "," and line_end:
        return Edit(file.path, line_end, line_end, (f"{margin}{code},{file.newline}",))
    return Edit(file.path, after, after, (f", {code}",))


def called_through(call: ast.Call, name: str) -> Edit:
    """`f(x)` becomes `name(f, x)`."""
    file, (start, end) = file_of(call), file_of(call).span(call)
    if len(call.args) == 1 and file.span(call.args[0])[1] == end:
        raise DeclinedError(f"line {call.lineno} of {file.path.name} passes a bare generator")
    function_end = _past(_CLOSED, file.text, file.span(call.func)[1], end)
    opening = _past(_FILLING, file.text, function_end, end) + 1
    comma = "" if not call.args and not call.keywords else "," if file.text[opening].isspace() else ", "
    return Edit(file.path, start, end, (f"{name}(", Kept(start, function_end), comma, Kept(opening, end)))


def define(user: ast.AST, code: str) -> Edit:
    """Puts functions after the last import that runs before `user` is reached."""
    tree = file_of(user).tree
    line = syntax.position(user)[0]
    imports = [each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom) and each.lineno < line]
    if not imports:
        return after_imports(tree, f"{code}\n\n", line)
    following = file_of(user).text[file_of(user).lines_span(imports[-1])[1] :]
    blank_lines = following[: len(following) - len(following.lstrip())].count("\n")
    return insert_after(imports[-1], code + "\n" * (2 - blank_lines))


def code_for(value: object) -> str:
    """A plain value, with the double quotes that most code has."""
    return repr(value).replace("'", '"')


def _past(pattern: re.Pattern[str], text: str, start: int, end: int) -> int:
    found = pattern.match(text, start, end)
    return found.end() if found else start


def importing(node: ast.AST, module: str) -> list[Edit]:
    """What it takes for the module's name to be known at a node."""
    tree, line = file_of(node).tree, syntax.position(node)[0]
    for each in tree.body:
        names = each.names if isinstance(each, ast.Import) and each.lineno <= line else []
        if any(name.name.partition(".")[0] == module and not name.asname for name in names):
            return []
    return [after_imports(tree, f"import {module}", line)]


def after_imports(tree: ast.Module, code: str, before: float = float("inf")) -> Edit:
    """After the run of imports that brings torch in: a script may have to set variables before that."""
    imports: list[ast.stmt] = [
        each for each in tree.body if isinstance(each, ast.Import | ast.ImportFrom) and each.lineno <= before
    ]
    if not imports:
        has_docstring = ast.get_docstring(tree) is not None
        return insert_after(tree.body[0], code) if has_docstring else insert_before(tree.body[0], code)
    at = tree.body.index(next((each for each in imports if "torch" in ast.unparse(each)), imports[-1]))
    while at + 1 < len(tree.body) and tree.body[at + 1] in imports:
        at += 1
    line = [each for each in tree.body if each.lineno == tree.body[at].lineno]  # Semicolons may join several.
    return replace_lines(line[0], line[-1], kept_lines(line[0], line[-1]), code)
