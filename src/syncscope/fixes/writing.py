"""What a writer is, and what it is given."""

import ast
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from syncscope.errors import FileError
from syncscope.findings.report import Finding, Frame, TraceReport
from syncscope.fixes.change import Change
from syncscope.fixes.recipe import Recipe
from syncscope.recorded.facts import Facts, Place, Stack, Transfer
from syncscope.source import syntax
from syncscope.source.edits import DeclinedError
from syncscope.source.imports import with_imported
from syncscope.source.project import Project
from syncscope.source.python import PythonFile, file_of


class Request(Struct, frozen=True, kw_only=True):
    project: Project
    files: Mapping[str, Path]  # The project's file for each name in the recording, the script first
    report: TraceReport
    facts: Facts | None = None  # None for an older recording, or a plain trace
    script: Path | None = None  # The file of __main__, if it is the project's
    finding: Finding | None = None  # None for a writer that is tried unasked
    words: tuple[str, ...] = ()  # The command line
    _python_files: list[Path] = field(default_factory=list)  # Filled once, and shared with the request's copies

    @property
    def known(self) -> Facts:
        if self.facts is None:
            raise DeclinedError("this recording does not say enough about the program; record it with syncscope run")
        return self.facts

    @property
    def parameters(self) -> Mapping[str, str]:
        return self.finding.fix_parameters if self.finding else {}

    @property
    def main(self) -> PythonFile:
        """The file that the program starts in, or else the outermost of the project's that ran."""
        if path := self.script or next((each for each in self.files.values() if each.suffix == ".py"), None):
            return self.project.python(path)
        raise DeclinedError("the recording names no file of this project")

    def has(self, library: str, least: str) -> bool:
        """Whether the program's version is at least that. Without facts, the one that is installed here counts."""
        version = self.facts.environment.versions.get(library) if self.facts else None
        if version is None:
            from importlib import metadata  # Slow to import

            with suppress(metadata.PackageNotFoundError):
                version = metadata.version(library)
        return version is None or _numbers(version) >= _numbers(least)

    def need(self, library: str, least: str) -> None:
        if not self.has(library, least):
            raise DeclinedError(f"it needs {library} {least} or later")

    def file(self, name: str) -> PythonFile | None:
        return self.project.python(self.files[name]) if name in self.files else None

    def texts(self) -> Iterator[tuple[Path, str]]:
        """Of the Python files that ran, and of those in the project that they import."""
        if not self._python_files:
            ran = [each for each in (self.script, *self.files.values()) if each and each.suffix == ".py"]
            self._python_files.extend(with_imported(self.project, ran))
        for path in self._python_files:
            with suppress(FileError):
                yield path, self.project.text(path)

    def sources(self, pattern: str) -> Iterator[PythonFile]:
        """Those files whose text has the pattern. No other is parsed."""
        for path, text in self.texts():
            if re.search(pattern, text):
                with suppress(FileError):  # It never ran, or matching the recording would have failed.
                    yield self.project.python(path)

    def statement_at(self, frame: Frame | None) -> ast.stmt | None:
        file = self.file(frame.file) if frame and frame.exact else None
        return file.statement_at(frame.line) if file and frame else None

    @property
    def statement(self) -> ast.stmt:
        """That of the finding."""
        if found := self.statement_at(self.finding.location if self.finding else None):
            return found
        raise DeclinedError("the recording does not give its line in this project")

    def node_at(self, place: Place) -> ast.AST | None:
        """The expression that ran there, or else its statement. A method call's place may start after the call does."""
        file = self.file(place.file)
        statement = file.statement_at(place.line) if file else None
        if statement is None or place.end_column is None:
            return statement
        start, end = (place.line, place.column or 0), (place.end_line, place.end_column)
        ending = [each for each in syntax.nodes(statement, ast.expr) if (each.end_lineno, each.end_col_offset) == end]
        holding = [each for each in ending if syntax.position(each) <= start]
        return max(holding, key=syntax.position, default=statement)

    def call_at(self, stack: Stack) -> ast.Call:
        """The call that the stack's last frame was making."""
        node = self.node_at(stack[-1]) if stack else None
        if isinstance(node, ast.stmt) and len(calls := syntax.calls_in(node)) == 1 and stack[-1].column is None:
            node = calls[0]
        if not isinstance(node, ast.Call):
            raise DeclinedError("the call is not in this project's source")
        return node

    def transfers_in(self, node: ast.AST) -> list[Transfer]:
        """The reads and copies that this expression or statement was seen to make."""
        path, first, last = file_of(node).path, syntax.position(node)[0], vars(node)["end_lineno"]
        return [
            each
            for each in (self.facts.transfers if self.facts else ())
            if each.stack and self.files.get(each.stack[-1].file) == path and first <= each.stack[-1].line <= last
            if (found := self.node_at(each.stack[-1]))
            and (found is node or (isinstance(node, ast.stmt) and syntax.statement_of(found) is node))
        ]


class Writer(Struct, frozen=True):
    """`write` gives a change, or raises DeclinedError with the reason."""

    write: Callable[[Request], Change]
    recipes: Sequence[Recipe] = ()  # It is asked for each finding with one of these fixes,
    entries: Sequence[str] = ()  # or with one of these entries of the catalogue,
    rules: Sequence[str] = ()  # or of one of these rules.
    unasked: bool = False  # With facts, it is also tried with no finding, since other fixes can uncover its gain.

    def fits(self, finding: Finding) -> bool:
        return (
            finding.rule in self.rules
            or finding.fix_parameters.get("entry") in self.entries
            or any(each.kind == finding.fix_kind for each in self.recipes)
        )


def _numbers(version: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", version)[:3]]
