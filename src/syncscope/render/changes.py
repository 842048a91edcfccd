"""The words of `check` and `diff` that their formats share. The text is untrusted until a format escapes it."""

from collections import Counter

from syncscope.findings.report import HOST_SYNC, Finding
from syncscope.findings.units import counted, ms
from syncscope.gate.diff import Change, Diff, Side
from syncscope.gate.result import GateResult, JudgedSite
from syncscope.render.plain import full_place_text, speedup_text
from syncscope.render.sections.items import Speedup


def gain_text(finding: Finding) -> str:
    if finding.harmless:
        return "harmless"
    factor = finding.predicted_speedup or finding.run_speedup
    return str(Speedup(factor, finding.is_ceiling or not finding.predicted_speedup)) if factor else speedup_text(None)


def located_title(finding: Finding) -> str:
    place = full_place_text(finding)
    return f"{finding.title}: {place}" if place else finding.title


def status_text(site: JudgedSite) -> str:
    return site.status.replace("-", " ")


def rate_text(before: float | None, after: float) -> str:
    return _rate(after) if before is None or before == after else f"{_rate(before)} → {_rate(after)}"


def _rate(value: float) -> str:
    return f"{value:.2g}" if value < 0.1 else f"{value:.4g}"


def site_remark(site: JudgedSite) -> str:
    if site.reason:
        return f"Accepted: {site.reason}"
    if site.fails and site.shared_with:
        return (
            f"The baseline cannot tell this site from {counted(len(site.shared_with), 'other')} listed here. "
            "The counts are of all of them, and at least one is at fault."
        )
    return ""


def gate_headline(result: GateResult) -> str:
    if result.outcome == "passed":
        return "The sync gate passed."
    if result.outcome == "cannot-tell":
        return "The sync gate cannot tell from this recording."
    failing = Counter(site.status for site in result.sites if site.fails)
    causes = [
        failing["new"] and counted(failing["new"], "new sync site"),
        failing["more-frequent"] and f"more syncs a step at {counted(failing['more-frequent'], 'site')}",
        *(f"over {check.name}" for check in result.checks if check.outcome == "failed" and check.limit is not None),
    ]
    return f"The sync gate failed: {', '.join(cause for cause in causes if cause)}."


def diff_headline(diff: Diff) -> str:
    counts = Counter(change.status for change in diff.changes)
    found = ", ".join(f"{counts[status]} {status}" for status in counts if status != "unchanged")
    speedup = diff.achieved_speedup
    if speedup is None:
        pace = "The step times cannot be compared"
    elif diff.within_noise or round(speedup, 2) == 1:
        pace = "The step time has not measurably changed"
    else:
        pace = f"The step is {speedup:.2f}x faster" if speedup > 1 else f"The step is {1 / speedup:.2f}x slower"
    return f"{pace}. Findings: {found or 'no change'}."


def diff_gains(diff: Diff) -> str:
    """The gain that was predicted, beside the gain achieved."""
    achieved = f"achieved {speedup_text(diff.achieved_speedup)}"
    if diff.within_noise and diff.achieved_speedup is not None:
        achieved += " (within the noise)"
    span = ""
    if diff.predicted_range:
        low, high = diff.predicted_range
        span = f"{speedup_text(low)} to {speedup_text(high)}" if high else f"at least {speedup_text(low)}"
    if diff.predicted_speedup is not None:
        predicted = speedup_text(diff.predicted_speedup) + (f" ({span})" if span else "")
    elif span or any(change.status == "fixed" for change in diff.changes):
        predicted = span or "unknown"
    else:
        return f"Speedup: {achieved}. No finding was fixed, so none was predicted."
    return f"Speedup: predicted {predicted}, {achieved}."


def diff_figures(diff: Diff) -> list[tuple[str, str, str]]:
    """Rows of a label, the figure before and the figure after."""
    before, after = _figures(diff.before), _figures(diff.after)
    credits = [
        (f"{'Host' if each.side == 'host' else 'GPU'} time in {each.name}", ms(each.before_ms), ms(each.after_ms))
        for each in diff.credits
    ]
    return [*((label, before[label], after[label]) for label in before), *credits]


def change_cells(change: Change) -> tuple[str, str]:
    """The count per step and the gain of fixing the site, each as it changed."""
    gains = [gain_text(findings[0]) for findings in (change.before, change.after) if findings]
    gain = gains[-1] if change.status == "unchanged" else " → ".join(dict.fromkeys(gains))
    if change.finding.category != HOST_SYNC:
        return "", gain
    if change.status == "unknown" and not (change.before and change.after):
        return f"{change.before_per_step:.4g} → ?" if change.before else f"? → {change.after_per_step:.4g}", gain
    return rate_text(change.before_per_step, change.after_per_step), gain


def ms_text(value: float | None) -> str:
    return "unknown" if value is None else ms(value)


def _figures(side: Side) -> dict[str, str]:
    steps, syncs, idle = side.recorded, side.host_syncs_per_step, side.gpu_idle_share
    return {
        "Step with no profiler, estimated": ms_text(side.step_ms),
        "Step as recorded, median": ms_text(steps.median_ms if steps else None),
        "Middle half of the steps": f"{ms(steps.low_ms)} to {ms(steps.high_ms)}" if steps else "unknown",
        "Steps measured": str(steps.steps) if steps else "none",
        "Syncs a step": "unknown" if syncs is None else f"{syncs:.4g}",
        "GPU idle, as recorded": "unknown" if idle is None else f"{idle:.0%}",
        "Limited by": side.verdict.bound if side.verdict else "unknown",
    }
