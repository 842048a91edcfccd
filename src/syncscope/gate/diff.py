"""What a change did: findings fixed, new and changed, and the gain predicted beside the gain achieved."""

import statistics
from typing import Literal, get_args

from msgspec import Struct

from syncscope.findings.document import Report
from syncscope.findings.report import HOST_SYNC, Finding, Verdict, syncs_per_step
from syncscope.gate.evidence import gaps_in, has_steps
from syncscope.gate.latest import latest_launches
from syncscope.gate.matching import comparison_doubts, comparison_notes, match_sites
from syncscope.gate.pairs import Match
from syncscope.gate.sync_sites import findings_of

# A finding on one side alone is "unknown" where the other recording could not have shown it.
ChangeStatus = Literal["fixed", "new", "changed", "unknown", "unchanged"]

_NOTABLE_GAIN = 0.05
_HEAVY_OVERHEAD = 0.15
# Between two processes, the host's speed was seen to differ by up to the first, and the GPU's by the second.
_HOST_NOISE, _GPU_NOISE = 0.2, 0.02


class StepTime(Struct, kw_only=True):
    """The steady steps as recorded, with the profiler attached. In a job, each step is that of its slowest rank."""

    steps: int
    median_ms: float
    low_ms: float  # First quartile
    high_ms: float  # Third quartile
    min_ms: float
    max_ms: float


class Side(Struct, kw_only=True):
    """One of the two runs. `step_ms` is the estimate with no profiler attached. Of several ranks, the worst."""

    paths: list[str]
    verdict: Verdict | None
    step_ms: float | None
    recorded: StepTime | None
    host_syncs_per_step: float | None
    gpu_idle_share: float | None


class Change(Struct, kw_only=True):
    """One site. A side holds several findings only where the other recording cannot tell them apart."""

    status: ChangeStatus
    before: list[Finding]
    after: list[Finding]
    before_per_step: float
    after_per_step: float

    @property
    def finding(self) -> Finding:
        return (self.after or self.before)[0]


class Credit(Struct, kw_only=True):
    """A part of the step whose time changed notably, with or without a finding."""

    name: str  # A phase for the host, a class of kernels for the GPU
    side: Literal["host", "gpu"]
    before_ms: float
    after_ms: float


class Diff(Struct, kw_only=True):
    """Also the JSON of `syncscope diff`: add fields with defaults, and never remove one."""

    schema_version: int = 1
    before: Side
    after: Side
    achieved_speedup: float | None  # Of the two `step_ms`, so that it compares with the prediction
    within_noise: bool  # The two runs differ by no more than their steps do, or than two processes can
    predicted_speedup: float | None  # For just the findings that were fixed; null if the report has no such figure
    predicted_range: tuple[float, float | None] | None  # It has no top where only the least gain is known
    changes: list[Change]  # In the order of `ChangeStatus`, then largest gain first
    notes: list[str]
    noise: float | None = None  # How far two processes of the same code can differ, as a share of the step
    credits: list[Credit] = []  # Largest change first


def diff_reports(before: Report, after: Report) -> Diff:
    before, on_before = latest_launches(before, "the first recording")
    after, on_after = latest_launches(after, "the second recording")
    # Of several jobs in one folder, the latest stands for it.
    before, after = (each.of_job(each.jobs[0]) if each.other_jobs else each for each in (before, after))
    before_gaps, after_gaps = gaps_in(before), gaps_in(after)
    same_unit = has_steps(before) == has_steps(after)
    matches = match_sites(before, after)
    dormant = {at: note for at, match in enumerate(matches) if (note := _on_dormant(match, before, after))}
    changes = [
        Change(
            status=_status(match, same_unit, before_is_whole=not before_gaps, after_is_whole=not after_gaps),
            before=[site.finding for site in match.before],
            after=[site.finding for site in match.after],
            before_per_step=sum(site.per_step for site in match.before),
            after_per_step=sum(site.per_step for site in match.after),
        )
        for at, match in enumerate(matches)
        if at not in dormant
    ]
    changes.sort(key=lambda change: (get_args(ChangeStatus).index(change.status), -_gain([change.finding])))

    notes = [*on_before, *on_after, *(gap.message for gap in before_gaps + after_gaps), *dormant.values()]
    if any(change.before and change.after for change in changes):
        notes += comparison_doubts(before, after) + comparison_notes(before, after)
    comparable = has_steps(before) and has_steps(after)
    if not comparable:
        notes.append("A recording has no steps, so step times cannot be compared.")
    if (old_gpus := _gpus(before)) and (new_gpus := _gpus(after)) and old_gpus != new_gpus:
        notes.append(f"The runs used different GPUs: {old_gpus}, then {new_gpus}.")

    old, new = _side(before), _side(after)
    if comparable and (overhead := max(_overhead(old), _overhead(new))) > _HEAVY_OVERHEAD:
        notes.append(
            f"The profiler slowed a run by about {overhead:.0%}, so the achieved speedup is rough. "
            "To confirm it, time both runs with no profiler."
        )
    cured = _cured(changes)
    predicted, predicted_range = _prediction(before, [finding for finding in cured if finding.predicted_speedup])
    if predicted_range or predicted:
        notes += [f'The prediction leaves out "{each.title}".' for each in cured if not each.predicted_speedup]
    achieved = old.step_ms / new.step_ms if comparable and old.step_ms and new.step_ms else None
    noise = max(_noise(before), _noise(after))
    is_unclear = achieved is not None and max(achieved, 1 / achieved) < 1 + noise
    if is_unclear and achieved != 1 and noise > 2 * _GPU_NOISE:
        notes.append(
            f"Two runs of the same code can differ by {noise:.0%} here. To measure a smaller change, use `syncscope "
            "bench`."
        )
    return Diff(
        before=old,
        after=new,
        achieved_speedup=achieved,
        within_noise=is_unclear or _overlap(old.recorded, new.recorded),
        predicted_speedup=predicted,
        predicted_range=predicted_range,
        changes=changes,
        notes=notes,
        noise=round(noise, 4),
        credits=_credits(before, after) if achieved and not is_unclear else [],
    )


def _on_dormant(match: Match, before: Report, after: Report) -> str | None:
    """A finding whose cause is in both runs, and that only pays in one, is neither fixed nor new."""
    if match.before and match.after:
        return None
    finding, other = (match.before or match.after)[0].finding, after if match.before else before
    if not any(finding.rule in trace.dormant_rules for trace in other.traces):
        return None
    if match.before:
        return f'"{finding.title}" is still there, but fixing it would gain nothing now.'
    return f'"{finding.title}" was there before too, and is now worth fixing.'


def _credits(before: Report, after: Report) -> list[Credit]:
    old, new = (max(report.traces, key=lambda trace: trace.step_ms or 0) for report in (before, after))
    sides: list[tuple[Literal["host", "gpu"], list[dict[str, float]]]] = [
        ("host", [{part.name: part.host_ms for part in trace.phases} for trace in (old, new)]),
        ("gpu", [{kind.name: kind.gpu_ms for kind in trace.kernel_classes} for trace in (old, new)]),
    ]
    credits = [
        Credit(name=name, side=side, before_ms=was.get(name, 0), after_ms=now.get(name, 0))
        for side, (was, now) in sides
        for name in (sorted(was.keys() | now.keys()) if was and now else ())
    ]
    least = _NOTABLE_GAIN * max(old.step_ms or 0, new.step_ms or 0)
    notable = [
        each for each in credits if abs(each.before_ms - each.after_ms) > max(least, _HOST_NOISE * each.before_ms)
    ]
    return sorted(notable, key=lambda each: -abs(each.before_ms - each.after_ms))


def _noise(report: Report) -> float:
    """The host's noise counts for the share of the step that the host decides."""
    shares = [
        1 if trace.verdict.bound in ("host", "input") else 1 - (trace.gpu_busy_share or 1 - (trace.gpu_idle_share or 0))
        for trace in report.traces
    ]
    return _GPU_NOISE + (_HOST_NOISE - _GPU_NOISE) * max(shares, default=0)


def _gain(findings: list[Finding]) -> float:
    return max(finding.predicted_speedup or 1 for finding in findings)


def _status(match: Match, same_unit: bool, *, before_is_whole: bool, after_is_whole: bool) -> ChangeStatus:
    if not match.after:
        return "fixed" if after_is_whole else "unknown"
    if match.is_new:
        return "new" if before_is_whole else "unknown"
    old, new = ([site.finding for site in sites] for sites in (match.before, match.after))
    # Only syncs have counts that repeat from run to run. The others count what passed a threshold in time.
    counts_compare = same_unit and new[0].category == HOST_SYNC
    recounted = counts_compare and ((match.rose and before_is_whole) or (match.fell and after_is_whole))
    gains_compare = len(old) == len(new) and all(finding.predicted_speedup for finding in old + new)
    regained = gains_compare and abs(_gain(new) / _gain(old) - 1) > _NOTABLE_GAIN
    return "changed" if recounted or regained else "unchanged"


def _side(report: Report) -> Side:
    traces = report.traces
    slowest = max(traces, key=lambda trace: trace.step_ms or 0, default=None)
    whole = report.job or slowest
    return Side(
        paths=[trace.path for trace in traces],
        verdict=whole.verdict if whole else None,
        step_ms=whole.step_ms if whole else None,
        recorded=_step_time(report),
        host_syncs_per_step=max((syncs_per_step(trace) for trace in traces if trace.shows_syncs), default=None),
        gpu_idle_share=max(
            (trace.gpu_idle_share for trace in traces if trace.gpu_idle_share is not None), default=None
        ),
    )


def _step_time(report: Report) -> StepTime | None:
    cycle_of = {rank.trace: rank.cycle for rank in report.job.ranks} if report.job else {}
    slowest: dict[tuple[int, int], float] = {}
    for index, trace in enumerate(report.traces):
        for number, step in enumerate(trace.step_details if trace.step_source != "none" else ()):
            key = cycle_of.get(index, -1 - index), number
            if step.period_ms is not None:  # Not its duration on the host, which may run far ahead of the GPU
                slowest[key] = max(slowest.get(key, 0), step.period_ms)
    times = list(slowest.values())
    if not times:
        return None
    low, median, high = statistics.quantiles(times, method="inclusive") if len(times) > 1 else times * 3
    return StepTime(steps=len(times), median_ms=median, low_ms=low, high_ms=high, min_ms=min(times), max_ms=max(times))


def _overhead(side: Side) -> float:
    return side.recorded.median_ms / side.step_ms - 1 if side.recorded and side.step_ms else 0


def _overlap(old: StepTime | None, new: StepTime | None) -> bool:
    return bool(old and new and old.low_ms <= new.high_ms and new.low_ms <= old.high_ms)


def _gpus(report: Report) -> str:
    return ", ".join(sorted({device.name for trace in report.traces for device in trace.devices if device.name}))


def _cured(changes: list[Change]) -> list[Finding]:
    """The findings that are gone, or that are still there and cost nothing now."""
    return [
        finding
        for change in changes
        if change.status == "fixed" or (change.status == "changed" and all(later.harmless for later in change.after))
        for finding in change.before
    ]


def _prediction(before: Report, cured: list[Finding]) -> tuple[float | None, tuple[float, float | None] | None]:
    """Gains do not add up, so a figure is given only if this very set of fixes was replayed. Otherwise, its bounds."""
    if not cured:
        return None, None
    paying = [finding for finding in cured if not finding.harmless]
    ids = {finding.id for finding in paying}
    trace = max(before.traces, key=lambda trace: trace.step_ms or 0)
    syncs = {finding.id for finding in findings_of(before) if finding.category == HOST_SYNC}
    all_fixed = (before.job or trace).predicted_speedup if ids <= syncs else None
    if all_fixed is not None and syncs and syncs <= {finding.id for finding in cured}:
        return all_fixed, None if before.job else trace.speedup_range
    if len(paying) <= 1:
        best = max(paying or cured, key=lambda finding: _gain([finding]))
        return best.predicted_speedup, best.speedup_range
    planned: set[str] = set()
    least = _gain(paying)
    for step in () if before.job else trace.plan:
        planned.update(step.findings)
        if planned == ids:
            return step.cumulative_speedup, None
        least = max(least, step.cumulative_speedup) if planned < ids else least
    return None, (least, all_fixed and max(all_fixed, least))
