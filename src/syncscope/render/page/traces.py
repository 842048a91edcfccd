"""What the traces of a report are called, and which one to show first."""

import re
from dataclasses import dataclass
from itertools import takewhile

from syncscope.findings.document import Report


@dataclass(frozen=True)
class TraceLabel:
    slug: str  # Stands for the trace in an address and in a file name
    name: str
    rank: int | None  # In the job


def trace_labels(report: Report) -> list[TraceLabel]:
    ranks = {each.trace: each for each in report.job.ranks} if report.job else {}
    several_cycles = len({each.cycle for each in ranks.values()}) > 1
    labels = []
    for index, file in enumerate(_file_names(report)):
        if (member := ranks.get(index)) is None:
            labels.append(TraceLabel(f"trace{index + 1}", file, None))
        elif several_cycles:
            slug = f"rank{member.rank}-cycle{member.cycle}"
            labels.append(TraceLabel(slug, f"Rank {member.rank}, cycle {member.cycle}", member.rank))
        else:
            labels.append(TraceLabel(f"rank{member.rank}", f"Rank {member.rank}", member.rank))
    return labels


def traces_by_interest(report: Report) -> list[int]:
    """Indexes of the traces: late ranks first, and of traces that are no job, those with most to gain."""
    if job := report.job:
        late = {rank.trace for rank in job.ranks if rank.rank in job.straggler_ranks}
        return sorted(range(len(report.traces)), key=lambda index: index not in late)

    def to_gain(index: int) -> tuple[float, bool]:
        trace = report.traces[index]
        return trace.plan[-1].cumulative_speedup if trace.plan else 1, trace.verdict.bound not in ("gpu", "unknown")

    return sorted(range(len(report.traces)), key=to_gain, reverse=True)


def _file_names(report: Report) -> list[str]:
    """Without the folders that all have in common."""
    paths = [re.split(r"[/\\]", trace.path) for trace in report.traces]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    common = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(parts[common:]) for parts in paths]
