"""Findings and the fix plan, in the report's order."""

import re
from collections.abc import Sequence
from itertools import accumulate

from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, Finding, PlanStep, TraceReport, frame_of
from syncscope.findings.units import counted, ms, rank_list
from syncscope.render.page.words import Json, chip, gain_chip, pays, range_text
from syncscope.render.plain import place_text, speedup_text

_BLOCKING = (HOST_SYNC, "launch-queue", "input-pipeline")


def finding_name(finding: Finding) -> Json:
    place, frame = place_text(finding), frame_of(finding)
    if frame:
        place = place.replace(frame.file, re.split(r"[/\\]", frame.file)[-1])
        place = place if frame.exact or not finding.op else f"{finding.op} in {place}"
    return {"title": finding.title, "short_place": place}


def finding_entry(finding: Finding, stepped: bool) -> Json:
    frame = frame_of(finding)
    return finding_name(finding) | {
        "id": finding.id,
        "chip": chip("harmless") if finding.harmless else gain_chip(finding.predicted_speedup),
        "harmless": finding.harmless,
        "can_tick": finding.predicted_speedup is not None,
        "place": place_text(finding),
        "source": frame and frame.source and {"line": frame.line, "text": frame.source},
        "explanation": [("Fix", finding.fix), ("Gain", _gain(finding)), ("Cause", finding.cause)],
        "facts": _facts(finding, stepped),
        "stack": [(f"{each.file}:{each.line}", each.function) for each in finding.stack],
    }


def plan_entries(plan: Sequence[PlanStep], per: str) -> list[Json]:
    return [
        {
            "findings": stage.findings,
            "ticks": ticks,
            "outcome": f"{ms(stage.step_ms)} {per}",
            "chip": gain_chip(stage.cumulative_speedup),
            "note": len(stage.findings) > 1
            and f"These pay only together: the best of them alone gives {speedup_text(stage.best_alone_speedup)}.",
        }
        for stage, ticks in zip(plan, accumulate(stage.findings for stage in plan), strict=True)
    ]


def reported_gains(subject: TraceReport | Job, plan: Sequence[PlanStep]) -> list[Json]:
    """The sets of fixes whose gain the report itself holds."""
    priced = [each for each in subject.findings if each.predicted_speedup is not None]
    sets = [
        ([each.id for each in priced if each.category == HOST_SYNC], subject.predicted_speedup),
        *(([each.id], each.predicted_speedup) for each in priced),
        *zip(accumulate(each.findings for each in plan), (each.cumulative_speedup for each in plan), strict=True),
    ]
    step_ms = subject.step_ms
    return [
        worded({"findings": ids, "speedup": gain, "step_ms": step_ms / gain}) for ids, gain in sets if gain and step_ms
    ]


def worded(prediction: Json) -> Json:
    return prediction | {"chip": gain_chip(prediction["speedup"]), "time": ms(prediction["step_ms"])}


def _gain(finding: Finding) -> str:
    if finding.predicted_speedup is None:
        return "The trace allows no prediction for this fix."
    alone = speedup_text(finding.predicted_speedup)
    if finding.harmless:
        return f"{alone}: next to nothing, so you can leave it."
    likely = f" (likely {range_text(finding.speedup_range)})" if finding.speedup_range else ""
    together = "" if pays(finding.predicted_speedup) else " It pays together with other fixes."
    return f"{alone} with this fix alone{likely}.{together}"


def _facts(finding: Finding, stepped: bool) -> str:
    each_step = stepped and finding.steps_seen > 1
    times = finding.count_per_step if each_step else finding.count
    often = ("once" if times == 1 else counted(times, "time")) + (" a step" if each_step else "")
    facts = [
        f"{often} · host blocked {ms(finding.blocked_ms)} in all" if finding.category in _BLOCKING else None,
        f"rank {rank_list(finding.ranks)}" if finding.ranks else None,
        finding.module,
        f"rule {finding.rule}",
    ]
    return " · ".join(filter(None, facts))
