"""Where each rank of a job spends its step, and how the job is split."""

from statistics import fmean

from syncscope.findings.document import Report
from syncscope.findings.job import Job, RankStep, RankSummary, SharedClock
from syncscope.findings.parallel import NAMES
from syncscope.findings.units import ms, rank_list, size
from syncscope.render.sections.section import Section

ON_ONE_CLOCK = "Timeline of all ranks"

_MOST_RANKS = 16
_GLYPHS = {"f": "▓", "b": "█", "c": "▒", "m": "~", "w": "·"}
_LANE_WIDTH = 60
_NOTABLE_WAIT = 0.1


def rank_times(report: Report, job: Job) -> Section:
    several_cycles = len({rank.cycle for rank in job.ranks}) > 1
    means = [_mean_step(report, rank) for rank in job.ranks]
    by_waiting = sorted(range(len(job.ranks)), key=lambda at: means[at].waiting_ms)
    is_large = len(job.ranks) > _MOST_RANKS
    return Section(
        title="Ranks",
        hint="For a mean step, with the profiler on.",
        columns=["Rank", "Step", "Comm. overlapped", "Comm. exposed", "Waiting for others", "Syncs", ""],
        rows=[
            (
                f"rank {rank.rank}" + (f", cycle {rank.cycle}" if several_cycles else ""),
                *map(ms, (step.duration_ms, step.overlapped_ms, step.exposed_ms, step.waiting_ms)),
                f"{report.traces[rank.trace].host_syncs_per_step:.3g}",
                f"← {_fault(job)}" if rank.rank in job.straggler_ranks else "",
            )
            for rank, step in zip(job.ranks, means, strict=True)
        ],
        text_columns=(0, 6),
        brief=[*by_waiting[: _MOST_RANKS // 2], *by_waiting[-_MOST_RANKS // 2 :]] if is_large else None,
    )


def _mean_step(report: Report, rank: RankSummary) -> RankStep:
    """Of the steady steps. The first of a trace starts at another moment on each rank."""
    details = zip(rank.steps, report.traces[rank.trace].step_details, strict=False)
    steps = [step for step, detail in details if detail.period_ms is not None] or rank.steps
    parts = RankStep.__struct_fields__
    return RankStep(**{part: fmean([getattr(step, part) for step in steps] or [0]) for part in parts})


def _fault(job: Job) -> str:
    return "late" if any(each.rule == "straggler" for each in job.findings) or not job.stages else "heaviest"


def role_of(job: Job, rank: RankSummary) -> str:
    """Such as "stage 2, heaviest"."""
    stage = [f"stage {each.number}" for each in job.stages if rank.rank in each.ranks]
    return ", ".join(stage + [_fault(job)] * (rank.rank in job.straggler_ranks))


def splits(job: Job) -> Section:
    """A job with one strategy has it in its first line, and its figures in the findings."""
    return Section(
        title="How the job is split",
        hint="For one rank and one step.",
        columns=["Strategy", "Ranks in a group", "One group", "Exchanges", "Data"],
        rows=[
            (
                "not known" if each.strategy == "unknown" else NAMES[each.strategy],
                f"{each.size:,}" if each.size else "-",
                rank_list(sorted(each.ranks)) or "-",
                f"{each.exchanges_per_step:,.3g}",
                "-" if each.bytes_per_step is None else size(each.bytes_per_step),
            )
            for each in job.parallelism
        ],
        brief=None if len(job.parallelism) > 1 else 0,
    )


def stages(job: Job) -> Section:
    return Section(
        title="Stages",
        hint="For one step. The host's time is without the profiler.",
        columns=["Stage", "Ranks", "GPU work", "Host's launches", "Moving data", "Waiting"],
        rows=[
            (
                f"stage {each.number}",
                rank_list(each.ranks),
                *map(ms, (each.compute_ms, each.host_ms, each.moving_ms, each.waiting_ms)),
            )
            for each in job.stages
        ],
        text_columns=(0, 1),
        brief=_MOST_RANKS,
    )


def clock_hint(clock: SharedClock) -> str:
    return f"Step {clock.step} takes {ms(clock.duration_ms)}, with the profiler on."


def lanes_in_text(job: Job) -> Section | None:
    """The page draws the same with colours."""
    if job.clock is None:
        return None
    ranks = [each for each in job.ranks if each.activity]
    waits = fmean(each.activity.count("w") / len(each.activity) for each in ranks) >= _NOTABLE_WAIT
    late_first = sorted(range(len(ranks)), key=lambda at: ranks[at].rank not in job.straggler_ranks)
    return Section(
        title=ON_ONE_CLOCK,
        hint=clock_hint(job.clock),
        text=["▓ forward  █ backward  ▒ other GPU work  ~ moving data  · waiting for another rank"],
        columns=["Rank", "", ""],
        rows=[(f"rank {each.rank}", f"│{_lane(each.activity)}│", role_of(job, each)) for each in ranks],
        text_columns=(0, 1, 2),
        brief=sorted(late_first[: _MOST_RANKS // 2]) if waits else 0,
    )


def _lane(activity: str) -> str:
    width = max(len(activity) // _LANE_WIDTH, 1)
    parts = (activity[at : at + width].lower() for at in range(0, len(activity), width))
    return "".join(_GLYPHS.get(max(part, key=part.count), " ") for part in parts)
