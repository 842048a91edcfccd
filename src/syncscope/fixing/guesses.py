"""Edits that are worth a trial, although the recording does not show that they pay."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from syncscope.analysis import Analysis
from syncscope.analysis.notices import LOADER_MAY_LIMIT
from syncscope.analysis.study import Study
from syncscope.diagnosis.stalls import may_plan_attention
from syncscope.findings.report import REACHABLE, Finding
from syncscope.fixing.changes import Edit, Request
from syncscope.fixing.edits import sampling, switches, workers, writer_for
from syncscope.fixing.loaders import LOADERS
from syncscope.fixing.project import Project

Guess = tuple[Finding, Callable[[], Edit]]

_SPARE_WORKERS = 1.5  # A plan may gain more than predicted.
_BUSY_ENOUGH = 0.85


def guesses(project: Project, analysis: Analysis, edits: Sequence[Edit]) -> list[Guess]:
    found = list(_uncovered(project, analysis, edits))
    if not analysis.report.job and (study := analysis.latest.get(0)):
        found += [*_dormant_graphs(project, study), *_unseen_planning(project, study)]
    return found


def _uncovered(project: Project, analysis: Analysis, edits: Sequence[Edit]) -> Iterator[Guess]:
    """What the next recording is likely to show, once the edits are made."""
    trace = analysis.report.traces[0]
    speedup = trace.plan[-1].cumulative_speedup if trace.plan and not analysis.report.job else 1
    outruns_loader = any(each.code == LOADER_MAY_LIMIT for each in trace.warnings)
    loaders = project.calls_of(*LOADERS)
    for edit in edits:
        finding = edit.findings[0]
        # A rollout samples, and the recorded steps may hold none.
        if finding.fix_parameters.get("entry") == "torch/distribution-checks":
            yield finding, partial(sampling.reparameterized, project, project.calls)
        if finding.rule == "tiny-kernels" and outruns_loader and len(loaders) == 1:
            yield finding, partial(workers.more_workers, project, loaders[0], speedup * _SPARE_WORKERS)


def _dormant_graphs(project: Project, study: Study) -> Iterator[Guess]:
    """The report has no CUDA graph where the host would just keep up once its syncs are gone. A trial may still find
    a gain, since the host's speed varies, and compiling shortens the GPU's work too."""
    if (study.report.gpu_busy_share or 1) < _BUSY_ENOUGH:
        for finding in study.dormant_findings("tiny-kernels"):
            if finding.fix_owner in REACHABLE and (writer := writer_for(finding)):
                yield finding, partial(writer, Request(project, finding, None, frozenset()))


def _unseen_planning(project: Project, study: Study) -> Iterator[Guess]:
    """The few recorded steps may all have shapes that came before."""
    stall = next((each for each in study.report.findings if each.rule == "periodic-stall"), None)
    if stall and may_plan_attention(study.context):
        yield stall, partial(switches.cudnn_attention_off, Request(project, stall, None, frozenset()))
