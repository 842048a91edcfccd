"""Findings and the fix plan, in the report's order."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, Finding, Item, LibraryWaits, PlanStep, TraceReport, frame_of, rate_of
from syncscope.findings.units import counted, ms, rank_list
from syncscope.render.edits import page_edits
from syncscope.render.page.words import Json, chip, gain_chip, range_text
from syncscope.render.plain import beneath_text, library_text, place_text, speedup_text
from syncscope.view.entries import Entry, entries_of

_BLOCKING = (HOST_SYNC, "launch-queue", "input-pipeline")
_OWNERS = {
    "user": "Edit your code",
    "setting": "Change a setting",
    "library": "Only the library can change it",
    "needed": "The host needs this wait",
}
_MOST_PLACES = 100
_MOST_NAMED = 5
_NOTABLE = 0.03  # A difference between the gain in a step and over the run


def finding_name(finding: Finding, places: int = 1) -> Json:
    place, frame = place_text(finding), frame_of(finding)
    if frame:
        place = place.replace(frame.file, _base_name(frame.file))
        place = place if frame.exact or not finding.op else f"{finding.op} in {place}"
    if finding.location and (inner := finding.library_frame):
        place += f" → {_base_name(inner.file)}:{inner.line}"
    return {"title": finding.title, "short_place": place + (f", and {places - 1:,} more" if places > 1 else "")}


def finding_list(part: TraceReport | Job, stepped: bool) -> list[Json]:
    plan = part.plan if isinstance(part, TraceReport) else []
    with_others = _with_others(part.findings, plan)
    return [
        _shared(entry, stepped)
        | (
            _item(entry.about, entry.findings, with_others.get(entry.about.number, ""))
            if isinstance(entry.about, Item)
            else _library(entry.about, entry.findings)
        )
        for entry in entries_of(part)
    ]


def plan_steps(trace: TraceReport, per: str) -> list[Json]:
    """A plan of one item says no more than the item does."""
    entry_of = {key: entry.ids[0] for entry in entries_of(trace) for key in entry.ids}
    stages = [list(dict.fromkeys(entry_of[key] for key in stage.findings)) for stage in trace.plan]
    if sum(map(len, stages)) < 2:
        return []
    return [
        {
            "entries": own,
            "ticks": ticks,
            "outcome": f"{ms(stage.step_ms)} {per}",
            "chip": gain_chip(stage.cumulative_speedup),
            "note": len(own) > 1
            and f"These pay most together: the best of them alone gives {speedup_text(stage.best_alone_speedup)}.",
        }
        for stage, own, ticks in zip(trace.plan, stages, accumulate(stages), strict=True)
    ]


def reported_gains(part: TraceReport | Job) -> list[Json]:
    """Each item's own gain, which the report holds."""
    return [
        worded(
            {
                "findings": item.findings,
                "speedup": item.predicted_speedup,
                "step_ms": part.step_ms / item.predicted_speedup,
            }
        )
        for item in part.items
        if item.predicted_speedup and part.step_ms
    ]


def worded(prediction: Json) -> Json:
    return prediction | {"chip": gain_chip(prediction["speedup"]), "time": ms(prediction["step_ms"])}


def _base_name(file: str) -> str:
    return re.split(r"[/\\]", file)[-1]


def _shared(entry: Entry, stepped: bool) -> Json:
    first, is_library = entry.findings[0], isinstance(entry.about, LibraryWaits)
    places = [_place(each, is_library) for each in entry.findings[:_MOST_PLACES] if place_text(each)]
    return {
        "id": first.id,
        "findings": entry.ids,
        "can_tick": entry.can_tick,
        "in_trace": any(each.count for each in entry.findings),
        "owner": chip(_OWNERS[first.fix_owner]) if first.category == HOST_SYNC and not is_library else None,
        "place": None if is_library or not places else places.pop(0),
        "places": places,
        "places_label": counted(len(entry.findings) - (not is_library), "place" if is_library else "more place"),
        "facts": " · ".join(_facts(entry, stepped)),
        "stack": [] if is_library else [(f"{each.file}:{each.line}", each.function) for each in first.stack],
    }


def _item(item: Item, members: Sequence[Finding], with_others: str) -> Json:
    first, harmless = members[0], all(each.harmless for each in members)
    needless = harmless and first.fix_owner in ("user", "setting")
    explanation = [
        ("Fix", f"Not worth your time now. If it ever is: {first.fix}" if needless else first.fix),
        ("Gives up", first.gives_up),
        ("Gain", _gain(item, harmless, first, with_others)),
        ("Cause", first.cause),
    ]
    return finding_name(first, len(members)) | {
        "number": item.number,
        "harmless": harmless,
        "chip": chip("harmless") if harmless else gain_chip(item.predicted_speedup or item.run_speedup),
        "explanation": [(label, text) for label, text in explanation if text],
        "edits": page_edits(members),
        "why_unpredicted": "The trace allows no prediction for this fix."
        if first.count
        else "This happens outside the recorded steps.",
    }


def _library(waits: LibraryWaits, members: Sequence[Finding]) -> Json:
    gain = waits.predicted_speedup
    return {
        "title": f"Inside {waits.library}",
        "short_place": f"{counted(len(members), 'place')} that your code cannot change",
        "harmless": all(each.harmless for each in members),
        "chip": gain and chip(f"{speedup_text(gain)} more"),
        "explanation": [
            ("Fix", f"Only {waits.library} can remove these syncs."),
            ("What", library_text(waits, members)),
        ],
        "why_unpredicted": f"Only {waits.library} can change these, so they are left out of predictions.",
    }


def _place(finding: Finding, with_fix: bool) -> Json:
    frame = frame_of(finding)
    return {
        "where": place_text(finding),
        "source": frame and frame.source,
        "beneath": beneath_text(finding),
        "remark": f"{finding.number}. {finding.title}. {finding.fix}" if with_fix else None,
    }


def _gain(item: Item, harmless: bool, first: Finding, with_others: str) -> str | None:
    if item.predicted_speedup is None:
        return f"Up to {speedup_text(item.run_speedup)} over the whole run." if item.run_speedup else None
    alone = speedup_text(item.predicted_speedup)
    if harmless:
        return f"{alone}: next to nothing, so you can leave it."
    doubts = [
        item.speedup_range and f"likely {range_text(item.speedup_range)}",
        first.confidence and f"{first.confidence} confidence",
    ]
    differs = item.run_speedup and abs(item.run_speedup / item.predicted_speedup - 1) >= _NOTABLE
    over_run = f" Over the whole run, alone: {speedup_text(item.run_speedup)}." if differs else ""
    aside = "; ".join(each for each in doubts if each)
    return f"{alone} with this fix alone{f' ({aside})' if aside else ''}.{with_others}{over_run}"


def _with_others(findings: Sequence[Finding], plan: Sequence[PlanStep]) -> dict[int, str]:
    """By an item's number: what it gains with the items of its stage of the plan, and of the stages before."""
    number_of = {finding.id: finding.number for finding in findings}
    sentences: dict[int, str] = {}
    planned: set[int] = set()
    for stage in plan:
        own = {number_of[key] for key in stage.findings}
        planned |= own
        for number in own if len(planned) > 1 else ():
            if len(planned) > _MOST_NAMED:
                others = f"{len(planned) - 1:,} others of the plan"
            else:
                others = ", ".join(f"#{each}" for each in sorted(planned - {number}))
            sentences[number] = f" Together with {others}: {speedup_text(stage.cumulative_speedup)}."
    return sentences


def _facts(entry: Entry, stepped: bool) -> Iterator[str]:
    members, first = entry.findings, entry.findings[0]
    if first.rare and (rate := sum(map(rate_of, members))) < 1:
        yield f"once in {1 / rate:,.0f} steps" if rate else "seldom"
    elif first.category in _BLOCKING and first.count:
        recurs = stepped and first.steps_seen > 1
        times = sum(rate_of(each) if recurs else each.count for each in members)
        yield ("once" if times == 1 else counted(times, "time")) + (" a step" if recurs else "")
        yield f"host blocked {ms(sum(each.blocked_ms for each in members))} in all"
    if first.ranks:
        yield f"rank {rank_list(first.ranks)}"
    if isinstance(entry.about, Item):
        yield from filter(None, [first.module if len(members) == 1 else None, f"rule {first.rule}"])
