"""Leaves out the launches that a later one has replaced. The recorder and the profiler add each to the same folder."""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from syncscope.findings.document import Report
from syncscope.findings.report import TraceReport
from syncscope.findings.units import counted
from syncscope.read.files.filenames import folder_of, is_stamped


def latest_launches(report: Report, what: str, named: Collection[str] = ()) -> tuple[Report, list[str]]:
    """With a note if any is left out. A file that the user has `named` stays."""
    members = [
        *([rank.trace for rank in job.ranks] for job in report.jobs),
        *([index] for index in report.outside_jobs),
    ]
    launches = [[report.traces[index] for index in indexes] for indexes in members]
    newest = {_program(traces): traces[0].launch for traces in sorted(launches, key=lambda traces: traces[0].launch)}
    replaced = {
        index
        for indexes, traces in zip(members, launches, strict=True)
        if traces[0].launch < newest[_program(traces)]
        and all(is_stamped(each.path) and each.path not in named for each in traces)
        for index in indexes
    }
    if not replaced:
        return report, []
    place = {old: new for new, old in enumerate(index for index in range(len(report.traces)) if index not in replaced)}
    jobs = [
        replace(job, ranks=[replace(rank, trace=place[rank.trace]) for rank in job.ranks])
        for job in report.jobs
        if job.ranks[0].trace in place
    ]
    kept = replace(report, traces=[report.traces[at] for at in place], job=next(iter(jobs), None), other_jobs=jobs[1:])
    note = (
        f"Only the latest launch in {what} counts. That leaves out {counted(len(replaced), 'earlier trace')}, "
        f"such as {report.traces[max(replaced)].path}."
    )
    return kept, [note]


def _program(traces: Sequence[TraceReport]) -> object:
    """Another command's recording, or one process's, never stands in for a job or a program that it did not run."""
    folders = frozenset(folder_of(each.path) for each in traces)
    return folders, tuple(traces[0].command), len(traces) > 1, all(is_stamped(each.path) for each in traces)
