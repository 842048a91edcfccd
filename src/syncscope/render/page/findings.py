"""Findings and the fix plan, in the report's order."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate

from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, Finding, Item, LibraryWaits, TraceReport, frame_of
from syncscope.findings.units import counted, ms, rank_list
from syncscope.render.page.words import Json, chip, gain_chip
from syncscope.render.plain import beneath_text, library_text, place_text, speedup_text
from syncscope.render.sections.items import Items, blocking
from syncscope.view.entries import Entry, entries_of

_OWNERS = {
    "user": "Edit your code",
    "setting": "Change a setting",
    "library": "Only the library can change it",
    "needed": "The host needs this wait",
}
_MOST_PLACES = 100


def finding_name(finding: Finding, places: int = 1) -> Json:
    place, frame = place_text(finding), frame_of(finding)
    if frame:
        place = place.replace(frame.file, _base_name(frame.file))
        place = place if frame.exact or not finding.op else f"{finding.op} in {place}"
    if finding.location and (inner := finding.library_frame):
        place += f" → {_base_name(inner.file)}:{inner.line}"
    return {"title": finding.title, "short_place": place + (f", and {places - 1:,} more" if places > 1 else "")}


def finding_list(part: TraceReport | Job) -> list[Json]:
    items = Items(part)
    return [
        _shared(entry)
        | (_item(entry.about, items) if isinstance(entry.about, Item) else _library(entry.about, entry.findings))
        for entry in entries_of(part)
    ]


def plan_steps(part: TraceReport | Job, per: str) -> list[Json]:
    items = Items(part)
    if items.plan is None:
        return []
    stages = _entries_by_stage(part, items)
    return [
        {
            "entries": [entry.ids[0] for entry in own],
            "ticks": [entry.ids[0] for entry in ticked],
            "outcome": f"{ms(stage.step_ms)} {per}",
            "chip": gain_chip(stage.speedup),
            "note": stage.note,
            "limit": stage.limit,
        }
        for stage, own, ticked in zip(items.stages, stages, accumulate(stages), strict=True)
    ]


def _entries_by_stage(part: TraceReport | Job, items: Items) -> list[list[Entry]]:
    entry_of = {key: entry for entry in entries_of(part) for key in entry.ids}
    return [list({entry_of[key].ids[0]: entry_of[key] for key in stage.findings}.values()) for stage in items.stages]


class Gains:
    """Words the gain of a set of findings. Where the report has a figure for that set, it is the one that is shown."""

    def __init__(self, part: TraceReport | Job) -> None:
        self._items = Items(part)
        self._reported = {
            frozenset(item.findings): (item.predicted_speedup, part.step_ms / item.predicted_speedup)
            for item in part.items
            if item.predicted_speedup and part.step_ms
        }
        for stage, ticked in zip(self._items.stages, accumulate(_entries_by_stage(part, self._items)), strict=True):
            self._reported[frozenset(key for entry in ticked for key in entry.ids)] = (
                stage.speedup.factor,
                stage.step_ms,
            )

    @property
    def reported(self) -> list[Json]:
        return [self.worded({"findings": sorted(findings)}) for findings in self._reported]

    def worded(self, prediction: Json) -> Json:
        findings = prediction["findings"]
        factor, step_ms = self._reported.get(frozenset(findings)) or (prediction["speedup"], prediction["step_ms"])
        words = {"chip": gain_chip(self._items.speedup(findings, factor)), "time": ms(step_ms)}
        return prediction | {"speedup": factor, "step_ms": step_ms} | words


def _base_name(file: str) -> str:
    return re.split(r"[/\\]", file)[-1]


def _shared(entry: Entry) -> Json:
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
        "facts": " · ".join(_facts(entry)),
        "stack": [] if is_library else [(f"{each.file}:{each.line}", each.function) for each in first.stack],
    }


def _item(item: Item, items: Items) -> Json:
    members, harmless, gain = items.members(item), items.is_harmless(item), items.gain(item)
    first = members[0]
    confidence = f" {first.confidence.capitalize()} confidence." if first.confidence and not harmless else ""
    explanation = [
        ("Fix", items.fix(item)),
        ("Gives up", first.gives_up),
        ("Gain", gain and f"{gain[0].upper()}{gain[1:]}.{confidence}"),
        ("Cause", first.cause),
        ("Blocks", blocking(members)),
    ]
    return finding_name(first, len(members)) | {
        "number": item.number,
        "harmless": harmless,
        "chip": chip("harmless") if harmless else gain_chip(items.own_speedup(item)),
        "explanation": [(label, text) for label, text in explanation if text],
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


def _facts(entry: Entry) -> Iterator[str]:
    members, first = entry.findings, entry.findings[0]
    if first.ranks:
        yield f"rank {rank_list(first.ranks)}"
    if isinstance(entry.about, Item):
        yield from filter(None, [first.module if len(members) == 1 else None, f"rule {first.rule}"])
