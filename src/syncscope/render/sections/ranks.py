"""Where each rank of a job spends its step."""

from statistics import fmean

from syncscope.findings.document import Report
from syncscope.findings.job import Job, RankSummary
from syncscope.findings.units import ms
from syncscope.render.sections.section import Section

_MOST_RANKS = 16


def rank_times(report: Report, job: Job) -> Section:
    several_cycles = len({rank.cycle for rank in job.ranks}) > 1
    by_waiting = sorted(range(len(job.ranks)), key=lambda at: _mean(job.ranks[at], "waiting_ms"))
    is_large = len(job.ranks) > _MOST_RANKS
    return Section(
        title="Ranks",
        hint="For a mean step, with the profiler on.",
        columns=["Rank", "Step", "Comm. overlapped", "Comm. exposed", "Waiting for others", "Syncs", ""],
        rows=[
            (
                f"rank {rank.rank}" + (f", cycle {rank.cycle}" if several_cycles else ""),
                *(ms(_mean(rank, part)) for part in ("duration_ms", "overlapped_ms", "exposed_ms", "waiting_ms")),
                f"{report.traces[rank.trace].host_syncs_per_step:.3g}",
                "← late" if rank.rank in job.straggler_ranks else "",
            )
            for rank in job.ranks
        ],
        text_columns=(0, 6),
        brief=[*by_waiting[: _MOST_RANKS // 2], *by_waiting[-_MOST_RANKS // 2 :]] if is_large else None,
    )


def _mean(rank: RankSummary, part: str) -> float:
    return fmean(getattr(step, part) for step in rank.steps) if rank.steps else 0
