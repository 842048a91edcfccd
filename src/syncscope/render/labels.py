"""What the traces and jobs of a report are called, and which one to show first."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile

from syncscope.findings.document import Report
from syncscope.findings.job import Job
from syncscope.read.files.filenames import folder_of, is_stamped
from syncscope.render.plain import date_text


@dataclass(frozen=True)
class Label:
    slug: str  # Stands for it in an address and in a file name
    name: str
    recorded_at: str | None
    rank: int | None = None  # Of a trace in a job
    job: int | None = None  # The index in `Report.jobs` of a job, or of a rank's job

    @property
    def dated(self) -> str:
        return ", ".join(filter(None, [self.name, date_text(self.recorded_at)]))


def trace_labels(report: Report) -> list[Label]:
    labels = [
        Label(f"trace{index + 1}", "/".join(path), trace.recorded_at)
        for index, (trace, path) in enumerate(zip(report.traces, _own_paths(report), strict=True))
    ]
    for number, job in enumerate(report.jobs):
        several_cycles = len({each.cycle for each in job.ranks}) > 1
        for each in job.ranks:
            slug = f"job{number + 1}-" * (number > 0) + f"rank{each.rank}" + f"-cycle{each.cycle}" * several_cycles
            name = f"Rank {each.rank}" + f", cycle {each.cycle}" * several_cycles
            labels[each.trace] = Label(slug, name, labels[each.trace].recorded_at, each.rank, number)
    return labels


def job_labels(report: Report) -> list[Label]:
    """A job is named for its folder, or where that is another job's too, for its place in time."""
    paths = _own_paths(report)
    folders = ["/".join(_common([paths[rank.trace][:-1] for rank in job.ranks])) for job in report.jobs]
    labels = []
    for number, (job, folder) in enumerate(zip(report.jobs, folders, strict=True)):
        launch = f"Launch {folders[number:].count(folder)}" * (folders.count(folder) > 1)
        name = ": ".join(filter(None, [folder, launch])) or "The whole job"
        slug = f"job{number + 1}" if number else "job"
        labels.append(Label(slug, name, report.traces[job.ranks[0].trace].recorded_at, job=number))
    return labels


def recording_labels(report: Report) -> list[Label]:
    """All that can be set side by side: each job, and each trace that is in none."""
    traces = trace_labels(report)
    return [*job_labels(report), *(traces[index] for index in report.outside_jobs)]


def ranks_by_interest(job: Job) -> list[int]:
    """Indexes of traces, late ranks first."""
    return [rank.trace for rank in sorted(job.ranks, key=lambda rank: rank.rank not in job.straggler_ranks)]


def latest_first(report: Report) -> list[int]:
    """Indexes of the traces outside jobs, in the files' order. Those that a later launch has replaced come last."""
    return sorted(report.outside_jobs, key=_replaced(report).__contains__)


def _replaced(report: Report) -> set[int]:
    """The profiler's handler adds each launch to the run's folder."""
    traces = {index: report.traces[index] for index in report.outside_jobs if is_stamped(report.traces[index].path)}
    newest = {folder_of(each.path): each.launch for each in sorted(traces.values(), key=lambda each: each.launch)}
    return {index for index, each in traces.items() if each.launch != newest[folder_of(each.path)]}


def traces_by_interest(report: Report) -> list[int]:
    """Indexes of traces. Outside jobs, those with most to gain lead, unless a later launch has replaced them."""
    replaced = _replaced(report)

    def interest(index: int) -> tuple[bool, float, bool]:
        trace = report.traces[index]
        gain = trace.plan[-1].cumulative_speedup if trace.plan else 1
        return index not in replaced, gain, trace.verdict.bound not in ("gpu", "unknown")

    # The jobs take turns, since an HTML file holds only the first few timelines.
    ranks = sorted((turn, index) for job in report.jobs for turn, index in enumerate(ranks_by_interest(job)))
    return [*(index for _, index in ranks), *sorted(report.outside_jobs, key=interest, reverse=True)]


def _own_paths(report: Report) -> list[list[str]]:
    """Without the folders that all have in common."""
    paths = [re.split(r"!?[/\\]", trace.path) for trace in report.traces]
    common = len(_common([parts[:-1] for parts in paths]))
    return [parts[common:] for parts in paths]


def _common(folders: Sequence[list[str]]) -> list[str]:
    return [names[0] for names in takewhile(lambda names: len(set(names)) == 1, zip(*folders, strict=False))]
