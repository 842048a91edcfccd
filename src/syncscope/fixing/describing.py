"""Edits as plain data, for a report."""

from contextlib import suppress
from pathlib import Path

from syncscope.analysis import Analysis
from syncscope.errors import SyncscopeError
from syncscope.findings.fixes import Described
from syncscope.findings.report import SuggestedEdit
from syncscope.fixing.changes import Edit
from syncscope.fixing.patch import hunks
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
        for edit in [each for each in proposals.edits if not each.is_guess] if proposals else ():
            from syncscope.fixing.rewrite import rewritten

            assert proposals
            parts = list(hunks(root, proposals.texts, rewritten([edit])))
            edit.findings[0].edits.append(SuggestedEdit(title=edit.title, gives_up=edit.gives_up, hunks=parts))
