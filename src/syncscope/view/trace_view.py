"""All that the front end draws of one trace, beyond its report."""

from collections.abc import Sequence
from itertools import accumulate, chain

import numpy as np

from syncscope.analysis.prediction import to_ms
from syncscope.analysis.study import Study
from syncscope.graph.arrays import NONE, look_up, median
from syncscope.graph.spans import Spans
from syncscope.graph.structure.edges import typed_edges
from syncscope.replay.engine import CycleError
from syncscope.replay.model import Gain
from syncscope.trace import NS_PER_MS, Ints
from syncscope.view.entries import entries_of, small_sets
from syncscope.view.lines import Arranger, recorded_times
from syncscope.view.neighbourhood import neighbourhood
from syncscope.view.packing import Json, pack_queue, pack_timeline
from syncscope.view.predicted import predicted_times

FULL_BUDGET = 300_000  # Slices; about 2 MB when compressed
_DRAWN_SETS_AMONG = 3  # Any set of the first entries has its predicted timeline drawn in advance
_SETS_AT_ONCE = 24
_PREDICTED_STEPS = 3.5
_GRAPHS = 100
_SHARP_EVENTS = 400  # Around a finding, never joined


class TraceView:
    def __init__(self, study: Study, budget: int = FULL_BUDGET) -> None:
        self._study, self._budget = study, budget
        self._arranger = Arranger(study)
        self._recorded = recorded_times(study.graph)
        steps = study.graph.steps
        shown = study.predictions.replay.script.steps if study.predictions else steps.steady
        self._origin, self._last = int(steps.bounds[shown.start]), int(steps.bounds[shown.stop])
        self._has_steps = steps.source != "none"
        self._step_ns = median(np.diff(steps.bounds[shown.start : shown.stop + 1]))
        self._early_until = self._origin + 5 * self._step_ns // 4
        self._entries = entries_of(study.report)
        examples = {entry.ids[0]: self._example(entry.ids[0]) for entry in self._entries}
        self._examples = {finding: event for finding, event in examples.items() if event >= 0}

    def recorded(self) -> Json:
        """The timeline, where each finding is on it, and the predictions that a page with no server needs."""
        study = self._study
        graph, times = study.graph, self._recorded
        timeline = pack_timeline(self._arranger.arrange(times), self._arranger.names, self._budget, self._sharp())
        findings = {finding: {"window": self._window(event)} for finding, event in self._examples.items()}
        graphs: Json = {}
        if findings:
            edges = typed_edges(graph)
            graphs = {each: neighbourhood(graph, edges, self._examples[each]) for each in list(findings)[:_GRAPHS]}
        return {
            "timeline": timeline | {"queue": pack_queue(graph, times, self._budget // 8)},
            "window": {"start": self._origin, "end": min(self._origin + 3 * self._step_ns, self._last)},
            "findings": {finding: place | {"graph": graphs.get(finding)} for finding, place in findings.items()},
            "predictions": self._predictions(),
        }

    def predicted(self, findings: Sequence[str]) -> Json:
        """The step, and its timeline, with these findings fixed."""
        return prediction(findings, self._study.what_if(findings)) | self._predicted_timeline(findings)

    def _predictions(self) -> list[Json]:
        """The gains of the plan's steps and of all small sets, and the timelines of the likeliest."""
        study, entry_of = self._study, {key: entry for entry in self._entries for key in entry.ids}
        if study.predictions is None:
            return []
        planned = [
            tuple(sorted({key for each in findings for key in entry_of[each].ids}))
            for findings in accumulate(step.findings for step in study.report.plan)
        ]
        drawn = {*planned, *small_sets(self._entries, _DRAWN_SETS_AMONG, pairs=False)}
        sets = sorted({*drawn, *small_sets(self._entries)})
        replay = study.predictions.replay
        remedies = [study.remedies_of(findings) for findings in sets]
        # Only the first sets of one call are weighed against other hosts, as the report's own figures are.
        batches = (remedies[at : at + _SETS_AT_ONCE] for at in range(0, len(sets), _SETS_AT_ONCE))
        return [
            prediction(findings, gain) | (self._predicted_timeline(findings) if findings in drawn else {})
            for findings, gain in zip(sets, chain.from_iterable(map(replay.gains, batches)), strict=True)
        ]

    def _predicted_timeline(self, findings: Sequence[str]) -> Json:
        study, budget = self._study, self._budget // 20
        # Where the host runs far ahead, its steps are much shorter than the GPU's.
        step_ns = max(self._step_ns, (study.report.recorded_step_ms or 0) * NS_PER_MS)
        until = self._origin + int(_PREDICTED_STEPS * step_ns)
        try:
            times = predicted_times(study, findings, self._recorded, self._origin, until)
        except CycleError:
            return {
                "timeline": None,
                "no_timeline": "Some recorded times contradict each other, so it cannot be drawn.",
            }
        groups = self._arranger.arrange(times, findings)
        timeline = pack_timeline(groups, self._arranger.names, budget, Spans(NONE, NONE))
        covers = {"start": self._origin, "end": min(until, timeline["end"])}
        return {
            "timeline": timeline | covers | {"covers": covers, "queue": pack_queue(study.graph, times, budget // 4)}
        }

    def _example(self, finding: str) -> int:
        """An occurrence soon after the prediction starts, so that both timelines show it; else the best one."""
        events = self._study.diagnosis(finding).events
        start, end = self._study.trace.start[events], self._ends(events)
        early = (start >= self._origin) & (end > self._origin + self._step_ns // 4) & (end <= self._early_until)
        if self._has_steps and early.any():
            return int(events[early][(end - start)[early].argmax()])
        return self._study.example(finding)

    def _ends(self, events: Ints) -> Ints:
        """A sync can span several calls, and its event is the first."""
        syncs = self._study.graph.syncs
        return np.maximum(self._study.trace.end[events], look_up(syncs.call, syncs.end, events))

    def _window(self, event: int) -> Json:
        start, end = int(self._study.trace.start[event]), int(self._ends(np.array([event]))[0])
        if self._has_steps and self._origin <= start and end <= self._early_until:
            return {"start": self._origin, "end": end + self._step_ns}
        reach = min(self._step_ns, max(2 * (end - start), 1_000_000))
        return {"start": start - reach, "end": end + reach}

    def _sharp(self) -> Spans:
        trace = self._study.trace
        events = np.array(list(self._examples.values())[: self._budget // (8 * _SHARP_EVENTS)], dtype=np.int64)
        middle = np.searchsorted(trace.start, trace.end[events])
        reach = [np.clip(middle + side * _SHARP_EVENTS // 2, 0, len(trace) - 1) for side in (-1, 1)]
        return Spans.union(trace.start[reach[0]], trace.start[reach[1]])


def prediction(findings: Sequence[str], gain: Gain) -> Json:
    step_ms = to_ms(gain.step_ns * min(gain.speedup, 1))
    return {"findings": findings, "step_ms": step_ms, "speedup": round(max(gain.speedup, 1), 4)}
