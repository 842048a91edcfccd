"""Edits as plain data, for a report."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from syncscope.analysis import Analysis
from syncscope.errors import SyncscopeError
from syncscope.findings.fixes import Described
from syncscope.findings.report import SuggestedEdit
from syncscope.fixing.changes import DeclinedError, Edit
from syncscope.fixing.patch import hunks, unified_diff
from syncscope.fixing.project import source_of
from syncscope.fixing.proposals import propose


def described(edit: Edit, root: Path) -> Described:
    places = sorted(
        {(source_of(each.node).path.relative_to(root).as_posix(), each.node.lineno) for each in edit.changes}
    )
    lines = [f"{file}:{line}" for file, line in places]
    return Described(title=edit.title, places=lines, gives_up=edit.gives_up, redraws=edit.redraws)


def add_edits(analysis: Analysis, root: Path) -> None:
    """Gives the findings their edits. A report is still wanted where the source has changed, or cannot be read."""
    with suppress(SyncscopeError, RecursionError):
        proposals = propose(analysis, root, unsafe=True, quickly=True)
        if proposals is None or all(each.is_guess for each in proposals.edits):
            return
        from syncscope.fixing.rewrite import rewritten

        behind: dict[int, Edit] = {}

        def patch_of(chosen: Sequence[SuggestedEdit]) -> str | None:
            with suppress(DeclinedError):
                return unified_diff(root, proposals.texts, rewritten(behind[id(each)] for each in chosen))
            return None

        analysis.patch_of = patch_of
        for edit in (each for each in proposals.edits if not each.is_guess):
            edited = rewritten([edit])
            shown = SuggestedEdit(
                title=edit.title,
                gives_up=edit.gives_up,
                hunks=list(hunks(root, proposals.texts, edited)),
                findings=[each.id for each in edit.findings],
                patch=unified_diff(root, proposals.texts, edited),
            )
            behind[id(shown)] = edit
            edit.findings[0].edits.append(shown)
