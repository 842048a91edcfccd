"""From paths to a report."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import TYPE_CHECKING

from syncscope.analysis.files import displayed
from syncscope.analysis.questions import choose_findings, make_edit, what_if_answer
from syncscope.analysis.study import Study, study_file, study_trace
from syncscope.errors import FileError, SyncscopeError
from syncscope.findings.answers import WhatIf
from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.findings.report import Finding, Notice, SuggestedEdit
from syncscope.findings.world_size import WhatIfRanks
from syncscope.read import find_traces, read_traces
from syncscope.read.files.filenames import rank_in_name
from syncscope.replay.model import Gain
from syncscope.support.heap import keep_freed_memory
from syncscope.trace import Trace

if TYPE_CHECKING:
    from syncscope.analysis.job.digest import Digest
    from syncscope.analysis.job.joint import JointReplay

Progress = Callable[[float], None]


@dataclass
class Analysis:
    report: Report
    files: Sequence[str]  # One for each of the report's traces
    joint: "JointReplay | None" = None
    latest: dict[int, Study] = field(default_factory=dict)
    other_joints: Sequence["JointReplay | None"] = ()  # One for each of the report's other jobs
    # Where findings have edits: one unified diff of several, or None if they clash
    patch_of: Callable[[Sequence[SuggestedEdit]], str | None] | None = None

    def study(self, index: int = 0) -> Study:
        """Of `report.traces[index]`. A job keeps only digests, so a rank is read again, one at a time."""
        if index not in self.latest:
            self.latest = {index: study_file(self.files[index])}
        return self.latest[index]

    def only(self, index: int) -> "Analysis":
        index = range(len(self.files))[index]
        latest = {0: self.latest[index]} if index in self.latest else {}
        return Analysis(Report(traces=[self.report.traces[index]]), [self.files[index]], latest=latest)

    def of_job(self, number: int) -> "Analysis":
        """Of `report.jobs[number]` alone."""
        job, joint = self.report.jobs[number], (self.joint, *self.other_joints)[number]
        return Analysis(self.report.of_job(job), [self.files[rank.trace] for rank in job.ranks], joint)

    @property
    def findings(self) -> list[Finding]:
        return (self.report.job or self.report.traces[0]).findings

    def what_if(self, findings: Iterable[str]) -> Gain:
        """For a job, through its collectives."""
        if self.report.job is None:
            return self.study().what_if(findings)
        if self.joint is None:
            raise SyncscopeError("the ranks of this job cannot be replayed together; ask about one rank's file")
        return self.joint.gains([list(findings)])[0]

    def answer(
        self, fix: Iterable[str], host: Mapping[str, float], kernels: Mapping[str, float], queue_depth: int | None
    ) -> WhatIf:
        chosen = choose_findings(self.findings, fix, "the job" if self.report.job else self.files[0])
        if not host and not kernels and queue_depth is None:
            return what_if_answer(self.what_if(chosen))
        if self.report.job:
            raise SyncscopeError("a job can be replayed only with findings fixed; to scale times, ask about one rank")
        return what_if_answer(self.study().what_if(chosen, make_edit(self.study(), host, kernels, queue_depth)))

    def on_ranks(
        self,
        ranks: Sequence[int],
        gb_per_s: float | None,
        latency_us: float | None,
        fix: Iterable[str],
        host: Mapping[str, float],
        kernels: Mapping[str, float],
        queue_depth: int | None,
    ) -> WhatIfRanks:
        from syncscope.analysis.world_size import predict_sizes
        from syncscope.analysis.world_size.choosing import growth_of, pace_setter
        from syncscope.analysis.world_size.links import OtherLink

        job, link = self.report.job, OtherLink(gb_per_s, latency_us)
        chosen = choose_findings(self.findings, fix, "the job" if job else self.files[0])
        study = self.study(pace_setter(job))
        edit = make_edit(study, host, kernels, queue_depth)
        return predict_sizes(growth_of(job, self.joint, study, link, chosen, edit), ranks)


def analyze_paths(
    paths: Sequence[str | os.PathLike[str]],
    progress: Progress | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> Analysis:
    """The ranks of one launch are one job. Other traces, and other jobs, are reported side by side."""
    keep_freed_memory()
    files = find_traces(paths)
    if len(files) > 1 or scheduler is not None:
        return _together(*read_digests(files, progress, workers, scheduler))
    with closing(read_traces(files[0], progress)) as traces:
        first = next(traces)
        if first.source != files[0]:
            is_pipe = files[0] == "-" or (os.path.exists(files[0]) and not os.path.isfile(files[0]))
            return _of_parts(chain([first], traces), can_read_again=not is_pipe)
    study = study_trace(first)
    return Analysis(Report(traces=[study.report]), files, latest={0: study})


def _of_parts(traces: Iterable[Trace], can_read_again: bool) -> Analysis:
    from syncscope.analysis.job.digest import digest_study
    from syncscope.analysis.job.joining import number_ranks

    digests, kept = [], {}
    for study in map(study_trace, traces):
        digests.append(digest_study(study.trace.source, study))
        if not can_read_again:
            kept[study.trace.source] = study
    analysis = _together(number_ranks(digests), [])
    analysis.latest = {index: kept[file] for index, file in enumerate(analysis.files) if file in kept}
    return analysis


def _together(digests: list["Digest"], unreadable: list[Notice]) -> Analysis:
    from syncscope.analysis.job.assemble import assemble_job
    from syncscope.analysis.job.launches import split_launches

    jobs: list[Job] = []
    joints = []
    in_jobs: list[Digest] = []
    alone: dict[str, Digest] = {}
    for launch in reversed(split_launches(digests)):
        if len(launch.ranks) > 1 or (launch.ranks and unreadable and not jobs):
            job, joint, reports = assemble_job(launch.cycles, launch.warnings)
            for rank in job.ranks:
                rank.trace += len(in_jobs)
            jobs.append(job)
            joints.append(joint)
            in_jobs += [replace(each, report=own) for each, own in zip(launch.digests, reports, strict=True)]
        else:
            alone |= {each.file: each for each in (*launch.digests, *(extra for extra, _ in launch.duplicates))}
    others = [alone[digest.file] for digest in digests if digest.file in alone]
    for digest in others if jobs else ():
        if digest.report.rank is None and digest.keys:
            message = (
                f"{digest.report.path} has no rank in its metadata or its name, and is not part of the job. If it "
                "belongs there, put its rank in its name, as in rank3.json."
            )
            jobs[0].warnings.append(Notice(code="no-rank", message=message))
    ordered = [*in_jobs, *others]
    traces = [digest.report for digest in ordered]
    report = Report(traces=traces, job=next(iter(jobs), None), other_jobs=jobs[1:], warnings=unreadable)
    return Analysis(report, [digest.file for digest in ordered], next(iter(joints), None), other_joints=joints[1:])


def read_digests(
    files: Sequence[str], progress: Progress | None, workers: int | None, scheduler: str | None
) -> tuple[list["Digest"], list[Notice]]:
    """Unreadable files give warnings, unless all are."""
    from syncscope.analysis.job.joining import number_ranks
    from syncscope.analysis.job.workers import Failure, digest_files

    outcomes = digest_files(files, progress, workers, scheduler)
    failures = [each for each in outcomes if isinstance(each, Failure)]
    if len(failures) == len(outcomes):
        raise FileError(failures[0].file, failures[0].cause)
    warnings = [
        Notice(code="unreadable-trace", message=displayed(f"{each.file} is left out: {each.cause}"))
        for each in failures
        if not each.is_stray or ".trace." in each.file or rank_in_name(each.file) is not None
    ]
    return number_ranks([each for each in outcomes if not isinstance(each, Failure)]), warnings


def study_one(path: str, progress: Progress | None) -> Study:
    files = find_traces([path])
    if len(files) > 1:
        raise FileError(path, f"it holds {len(files)} traces; name one, such as {files[0]}")
    return study_file(files[0], progress)
