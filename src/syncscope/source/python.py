"""One Python file: its text, its syntax tree, and the range of text that each node stands for."""

import ast
import itertools
import re
import symtable
import warnings
from functools import cached_property
from pathlib import Path

from syncscope.errors import FileError
from syncscope.source.edits import DeclinedError

_MARK = "\ufeff"


class PythonFile:
    def __init__(self, path: Path, text: str) -> None:
        """Raises FileError for a syntax error."""
        self.path, self.text = path, text
        self.tree = parsed(path, text)
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self._lines = re.findall(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text.removeprefix(_MARK))
        self._starts = list(itertools.accumulate(map(len, self._lines), initial=int(text.startswith(_MARK))))
        vars(self.tree)["file"] = self
        self.nodes: list[ast.AST] = [self.tree]
        for node in self.nodes:
            for child in ast.iter_child_nodes(node):
                if child._fields or child._attributes:  # All nodes share one object for each operator and context.
                    vars(child)["parent"] = node
                    self.nodes.append(child)

    @cached_property
    def calls(self) -> list[ast.Call]:
        found = (each for each in self.nodes if isinstance(each, ast.Call))
        return sorted(found, key=lambda each: (each.lineno, each.col_offset))

    @cached_property
    def symbols(self) -> symtable.SymbolTable:
        """The compiler's own account of which scope each name belongs to."""
        try:
            with warnings.catch_warnings(action="ignore"):
                return symtable.symtable(self.text.removeprefix(_MARK), str(self.path), "exec")
        except SyntaxError as error:
            raise _refusal(self.path, error) from None

    @cached_property
    def indent_unit(self) -> str:
        blocks = (each for each in self.tree.body if isinstance(body := getattr(each, "body", None), list) and body)
        return next(filter(None, (self.indent_of(vars(each)["body"][0]) for each in blocks)), "    ")

    def statement_at(self, line: int) -> ast.stmt | None:
        """The innermost that holds the line."""
        found = None
        candidates: list[ast.AST] = [*self.tree.body]
        while inner := next((each for each in candidates if _holds(each, line)), None):
            found = inner if isinstance(inner, ast.stmt) else found
            candidates = list(ast.iter_child_nodes(inner))
        return found

    def span(self, node: ast.AST) -> tuple[int, int]:
        at = vars(node)
        return self._offset(at["lineno"], at["col_offset"]), self._offset(at["end_lineno"], at["end_col_offset"])

    def text_of(self, node: ast.AST) -> str:
        start, end = self.span(node)
        return self.text[start:end]

    def lines_span(self, first: ast.stmt, last: ast.stmt | None = None) -> tuple[int, int]:
        """Whole lines, with their indentation, comments and ends. Declines where they hold other statements too."""
        last = last or first
        top = min([first.lineno, *(each.lineno for each in getattr(first, "decorator_list", []))])
        start, end = self._starts[top - 1], self._starts[last.end_lineno or last.lineno]
        before, after = (
            self.text[self._starts[first.lineno - 1] : self.span(first)[0]],
            self.text[self.span(last)[1] : end],
        )
        if before.strip() or after.strip().lstrip("; ")[:1] not in ("", "#") or self.text_of(first).startswith("elif"):
            raise DeclinedError(f"line {first.lineno} of {self.path.name} does not hold one statement of its own")
        return start, end

    def indent_of(self, statement: ast.stmt) -> str:
        line: str = self._lines[statement.lineno - 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def _offset(self, line: int, byte: int) -> int:
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:byte].decode(errors="ignore"))


def parsed(path: Path, text: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(text.removeprefix(_MARK))
    except SyntaxError as error:
        raise _refusal(path, error) from None
    except (ValueError, RecursionError, MemoryError):
        raise FileError(str(path), "Python cannot parse it") from None


def _refusal(path: Path, error: SyntaxError) -> FileError:
    return FileError(str(path), f"line {error.lineno} has a syntax error ({error.msg}); correct it, and try again")


def _holds(node: ast.AST, line: int) -> bool:
    if isinstance(node, ast.match_case):
        return node.pattern.lineno <= line <= (node.body[-1].end_lineno or 0)
    return isinstance(node, ast.stmt | ast.ExceptHandler) and node.lineno <= line <= (node.end_lineno or 0)


def file_of(node: ast.AST) -> PythonFile:
    while "parent" in vars(node):
        node = vars(node)["parent"]
    found: PythonFile = vars(node)["file"]
    return found


def text_of(node: ast.AST) -> str:
    return file_of(node).text_of(node)
