"""What a writer is, and what it is given."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from syncscope.findings.report import Finding, Frame, TraceReport
from syncscope.fixes.change import Change
from syncscope.fixes.recipe import Recipe
from syncscope.source.edits import DeclinedError
from syncscope.source.project import Project
from syncscope.source.python import PythonFile


@dataclass(frozen=True, kw_only=True)
class Request:
    project: Project
    files: Mapping[str, Path]  # The project's file for each name in the recording
    report: TraceReport
    finding: Finding | None = None  # None for a writer that is tried unasked
    words: tuple[str, ...] = ()  # The command line

    def file(self, name: str) -> PythonFile | None:
        return self.project.python(self.files[name]) if name in self.files else None

    def statement_at(self, frame: Frame | None) -> ast.stmt | None:
        file = self.file(frame.file) if frame and frame.exact else None
        return file.statement_at(frame.line) if file and frame else None

    @property
    def statement(self) -> ast.stmt:
        """That of the finding."""
        if found := self.statement_at(self.finding.location if self.finding else None):
            return found
        raise DeclinedError("the recording does not give its line in this project")


@dataclass(frozen=True)
class Writer:
    """`write` gives a change, or raises DeclinedError with the reason."""

    write: Callable[[Request], Change]
    recipes: tuple[Recipe, ...] = ()  # It is asked for each finding with one of these fixes,
    entries: tuple[str, ...] = ()  # or with one of these entries of the catalogue.
    unasked: bool = False  # It is also tried with no finding, since other fixes can uncover its gain.
