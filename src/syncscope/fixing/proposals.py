"""From a report's findings to the edits that can be written for them."""

import ast
import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from syncscope.analysis import Analysis
from syncscope.findings.fixes import LeftAlone
from syncscope.findings.report import REACHABLE, Finding, PlanStep, ranked
from syncscope.fixing.changes import DeclinedError, Edit, Request
from syncscope.fixing.edits import writer_for
from syncscope.fixing.guesses import guesses
from syncscope.fixing.matching import locate, recorded_frames
from syncscope.fixing.project import Project

_FEW_FILES = 50


@dataclass
class Proposals:
    project: Project
    plan: list[PlanStep]
    edits: list[Edit] = field(default_factory=list)  # In the plan's order, and then in the report's
    left: list[LeftAlone] = field(default_factory=list)

    @property
    def texts(self) -> dict[Path, str]:
        return {path: source.text for path, source in self.project.sources.items()}


def propose(
    analysis: Analysis,
    root: Path,
    *,
    unsafe: bool,
    script: Path | None = None,
    edited: Mapping[Path, str] | None = None,
    quickly: bool = False,
) -> Proposals | None:
    """None if none of the recording's source is in the project. Raises FileError if that has changed since.

    `quickly` searches no folders, and gives up on a large project.
    """
    files = locate(recorded_frames(analysis), root, edited or {}, search=not quickly)
    if not files and script is None:
        return None
    project = Project(root, filter(None, [script, *files.values()]), edited or {}, _FEW_FILES if quickly else math.inf)
    report = analysis.report
    proposals = Proposals(project, [] if report.job else report.traces[0].plan)
    planned = [key for stage in proposals.plan for key in stage.findings]
    findings = [each for each in ranked(analysis.findings) if each.fix_owner in REACHABLE]
    findings.sort(key=lambda each: planned.index(each.id) if each.id in planned else len(planned))
    lines = {each.id: _statement(project, files, each) for each in findings}

    for finding in findings:
        peers = (lines[each.id] for each in findings if each.rule == finding.rule)
        request = Request(project, finding, lines[finding.id], frozenset(filter(None, peers)))
        try:
            if (writer := writer_for(finding)) is None:
                raise DeclinedError("")
            _add(proposals, partial(writer, request), finding, unsafe)
        except DeclinedError as error:
            if not finding.harmless:
                proposals.left.append(LeftAlone(finding=finding, reason=str(error)))
    for finding, write in guesses(project, analysis, proposals.edits) if unsafe else ():
        with suppress(DeclinedError):
            edit = _add(proposals, write, finding, unsafe)
            edit.is_guess = edit.findings == [finding]
    return proposals


def _statement(project: Project, files: Mapping[str, Path], finding: Finding) -> ast.stmt | None:
    frame = finding.location
    if frame is None or not frame.exact or not frame.source or frame.file not in files:
        return None
    return project.sources[files[frame.file]].statement_at(frame.line)


def _add(proposals: Proposals, write: Callable[[], Edit], finding: Finding, unsafe: bool) -> Edit:
    edit = write()
    if not edit.changes:
        raise DeclinedError("the source has that setting already")
    if edit.gives_up and not unsafe:
        raise DeclinedError(f"--unsafe-fixes writes it. {edit.gives_up}")
    if (same := next((each for each in proposals.edits if each.changes == edit.changes), None)) is None:
        from syncscope.fixing.rewrite import rewritten  # LibCST is slow to import.

        rewritten([edit])
        proposals.edits.append(same := edit)
    same.findings.append(finding)
    return same
