"""All that the front end draws of one trace, beyond its report."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from syncscope.analysis.prediction import rounded, to_ms
from syncscope.analysis.study import Study
from syncscope.graph.arrays import NONE, median
from syncscope.graph.edges import typed_edges
from syncscope.graph.spans import Spans
from syncscope.replay.engine import CycleError
from syncscope.view.lines import Arranger, Times, recorded_times
from syncscope.view.neighbourhood import neighbourhood
from syncscope.view.packing import Json, pack_queue, pack_timeline

FULL_BUDGET = 300_000  # Slices; about 2 MB when compressed
_PREDICTED_ALONE = 12  # Findings whose predicted timeline is drawn in advance
_GRAPHS = 100
_SHARP_EVENTS = 400  # Around a finding, never joined


class TraceView:
    def __init__(self, study: Study, budget: int = FULL_BUDGET) -> None:
        self._study, self._budget = study, budget
        self._arranger = Arranger(study)
        steps = study.graph.steps
        shown = study.predictions.replay.script.steps if study.predictions else steps.steady
        self._origin, self._last = int(steps.bounds[shown.start]), int(steps.bounds[shown.stop])
        self._has_steps = steps.source != "none"
        self._step_ns = median(np.diff(steps.bounds[shown.start : shown.stop + 1]))
        examples = {finding.id: self._example(finding.id) for finding in study.report.findings}
        self._examples = {finding: event for finding, event in examples.items() if event >= 0}

    def recorded(self) -> Json:
        """The timeline, where each finding is on it, and the predictions that a page with no server needs."""
        study = self._study
        graph, times = study.graph, recorded_times(study.graph)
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
        gain = self._study.what_if(findings)
        return _prediction(findings, to_ms(gain.step_ns), rounded(gain)[0], self._predicted_timeline(findings))

    def _predictions(self) -> list[Json]:
        """Each finding alone, and the plan's steps. The figures are the report's own."""
        report = self._study.report
        if self._study.predictions is None or report.step_ms is None:
            return []
        planned = accumulate(step.findings for step in report.plan)
        sets = {tuple(ids): step.cumulative_speedup for ids, step in zip(planned, report.plan, strict=True)}
        drawn = len(sets) + _PREDICTED_ALONE
        sets |= {(each.id,): each.predicted_speedup for each in report.findings if each.predicted_speedup}
        return [
            _prediction(ids, report.step_ms / speedup, speedup, self._predicted_timeline(ids) if rank < drawn else None)
            for rank, (ids, speedup) in enumerate(sets.items())
        ]

    def _predicted_timeline(self, findings: Sequence[str]) -> Json | None:
        study, budget = self._study, self._budget // 20
        try:
            predicted = study.predicted_timeline(findings)
        except CycleError:
            return None
        start, end, shown = (
            np.zeros_like(study.trace.start),
            np.zeros_like(study.trace.end),
            np.zeros(len(study.trace), bool),
        )
        start[predicted.events], end[predicted.events] = predicted.start, np.maximum(predicted.end, predicted.start)
        shown[predicted.events] = predicted.start < self._origin + 3.5 * self._step_ns
        times = Times(start, end, shown & recorded_times(study.graph).shown)
        groups = self._arranger.arrange(times, findings)
        timeline = pack_timeline(groups, self._arranger.names, budget, Spans(NONE, NONE))
        return timeline | {"queue": pack_queue(study.graph, times, budget // 4)}

    def _example(self, finding: str) -> int:
        """An occurrence soon after the prediction starts, so that both timelines show it; else the best one."""
        trace, events = self._study.trace, self._study.diagnosis(finding).events
        turn = (trace.end[events] - self._origin) / max(self._step_ns, 1)
        early = events[(turn > 0.5) & (turn <= 1.5)] if self._has_steps else NONE
        return int(early[(trace.end - trace.start)[early].argmax()]) if len(early) else self._study.example(finding)

    def _window(self, event: int) -> Json:
        trace, syncs = self._study.trace, self._study.graph.syncs
        start = int(trace.start[event])
        end = int(syncs.end[syncs.call == event].max(initial=trace.end[event]))
        reach = self._step_ns if self._has_steps else min(self._step_ns, max(3 * (end - start), 1_000_000))
        first = min(start, max(end - reach, self._origin) if end > self._origin else end - reach)
        return {"start": first, "end": max(first + 2 * reach, end)}

    def _sharp(self) -> Spans:
        trace = self._study.trace
        events = np.array(list(self._examples.values())[: self._budget // (8 * _SHARP_EVENTS)], dtype=np.int64)
        middle = np.searchsorted(trace.start, trace.end[events])
        reach = [np.clip(middle + side * _SHARP_EVENTS // 2, 0, len(trace) - 1) for side in (-1, 1)]
        return Spans.union(trace.start[reach[0]], trace.start[reach[1]])


def _prediction(findings: Sequence[str], step_ms: float, speedup: float, timeline: Json | None) -> Json:
    return {"findings": findings, "step_ms": step_ms, "speedup": speedup, "timeline": timeline}
