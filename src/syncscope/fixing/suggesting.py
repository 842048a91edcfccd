"""Untimed edits, for a report."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from syncscope.analysis import Analysis
from syncscope.errors import SyncscopeError
from syncscope.findings.report import Hunk, Notice, SuggestedEdit
from syncscope.fixes.change import Change
from syncscope.fixing.matching import Recorded
from syncscope.fixing.proposals import propose
from syncscope.source.edits import DeclinedError, lines_of
from syncscope.source.patch import hunks, unified_diff
from syncscope.source.project import Project
from syncscope.source.python import PythonFile
from syncscope.support.masking import mask_source

_MOST_CHARACTERS = 60_000  # To parse. More would take longer than the analysis does.
_LEFT_OUT = "The source is large, so this report has no edits. `syncscope fix --from` prints them for this recording."


class _TooLargeError(Exception):
    pass


class _SmallProject(Project):
    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self._parsed: dict[Path, int] = {}

    def python(self, path: Path) -> PythonFile:
        self._parsed[path] = len(self.text(path))
        if sum(self._parsed.values()) > _MOST_CHARACTERS:
            raise _TooLargeError
        return super().python(path)


def add_edits(analysis: Analysis, recorded: Recorded, files: dict[str, Path], root: Path) -> None:
    """Gives the findings their edits. A report is still wanted where the source cannot be read."""
    try:
        proposals = propose(analysis, recorded, files, _SmallProject(root), unasked=False)
    except _TooLargeError:
        analysis.report.traces[0].warnings.append(Notice(code="edits-left-out", message=_LEFT_OUT))
        return
    except (SyncscopeError, RecursionError):
        return
    project, behind = proposals.project, dict[int, Change]()

    def patch_of(chosen: Sequence[SuggestedEdit]) -> str | None:
        changes = sorted((behind[id(each)] for each in chosen), key=lambda change: not change.rung)
        with suppress(DeclinedError):
            if sum(bool(change.rung) for change in changes) <= 1:
                edited = project.edited((edit for change in changes for edit in change.edits), checked=False)
                return patch_without_secrets(root, project.original(edited), edited) or None
        return None

    analysis.patch_of = patch_of
    best_rung = min((change.rung for change in proposals.changes if change.rung), default=None)
    for change in proposals.allowed(unsafe=True):
        if change.findings and change.edits and not change.options and change.rung in (None, best_rung):
            edited = project.edited(change.edits, checked=False)
            original = project.original(edited)
            shown = SuggestedEdit(
                title=change.title,
                gives_up=change.gives_up,
                hunks=list(map(_masked, hunks(root, original, edited))),
                findings=[each.id for each in change.findings],
                patch=patch_without_secrets(root, original, edited),
            )
            behind[id(shown)] = change
            change.findings[0].edits.append(shown)


def patch_without_secrets(root: Path, original: Mapping[Path, str], edited: Mapping[Path, str]) -> str:
    """Reports get passed on, and a masked patch would not apply. Empty if a secret is on or beside a changed line."""
    hidden = {line for text in original.values() for line in _lines_with_secrets(text)}
    for context in (3, 1):
        patch = unified_diff(root, original, edited, context)
        if not any(line[1:] in hidden for line in patch.splitlines()):
            return patch
    return ""


@cache
def _lines_with_secrets(text: str) -> set[str]:
    """Masked as a whole, since a secret's name may be on the line above."""
    return set(text.splitlines()) - set(mask_source(text).splitlines())


def _masked(hunk: Hunk) -> Hunk:
    if hunk.new_file:  # One of syncscope's own
        return hunk
    removed, added = (lines_of(mask_source("".join(lines))) for lines in (hunk.removed, hunk.added))
    return replace(hunk, removed=removed, added=added)
