"""From a report's findings to the edits that can be written for them."""

import ast
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from syncscope.analysis import Analysis
from syncscope.analysis.notices import LOADER_MAY_LIMIT
from syncscope.findings.fixes import LeftAlone
from syncscope.findings.report import REACHABLE, Finding, PlanStep, ranked
from syncscope.fixing.changes import DeclinedError, Edit, Request
from syncscope.fixing.edits import sampling, workers, writer_for
from syncscope.fixing.loaders import LOADERS
from syncscope.fixing.matching import locate, recorded_frames
from syncscope.fixing.project import Project

_FEW_FILES = 50
_SPARE_WORKERS = 1.5  # A plan may gain more than predicted.
_BUSY_ENOUGH = 0.85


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
    outruns_loader = any(each.code == LOADER_MAY_LIMIT for each in report.traces[0].warnings)
    guesses = [*_uncovered(proposals, outruns_loader), *_dormant_graphs(project, analysis)] if unsafe else []
    for finding, write in guesses:
        with suppress(DeclinedError):
            _add(proposals, write, finding, unsafe).is_guess = True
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


def _uncovered(proposals: Proposals, outruns_loader: bool) -> Iterator[tuple[Finding, Callable[[], Edit]]]:
    """Edits for what the next recording is likely to show, once the others are made."""
    project = proposals.project
    speedup = proposals.plan[-1].cumulative_speedup if proposals.plan else 1
    loaders = project.calls_of(*LOADERS)
    for edit in proposals.edits:
        finding = edit.findings[0]
        # A rollout samples, and the recorded steps may hold none.
        if finding.fix_parameters.get("entry") == "torch/distribution-checks":
            yield finding, partial(sampling.reparameterized, project, project.calls)
        if finding.rule == "tiny-kernels" and outruns_loader and len(loaders) == 1:
            yield finding, partial(workers.more_workers, project, loaders[0], speedup * _SPARE_WORKERS)


def _dormant_graphs(project: Project, analysis: Analysis) -> Iterator[tuple[Finding, Callable[[], Edit]]]:
    """The report has no CUDA graph where the host would just keep up once its syncs are gone. A trial may still find
    a gain, since the host's speed varies, and compiling shortens the GPU's work too."""
    study = None if analysis.report.job else analysis.latest.get(0)
    if study and (study.report.gpu_busy_share or 1) < _BUSY_ENOUGH:
        for finding in study.dormant_findings("tiny-kernels"):
            if finding.fix_owner in REACHABLE and (writer := writer_for(finding)):
                yield finding, partial(writer, Request(project, finding, None, frozenset()))
