"""One trace, analyzed, with everything that further questions about it need."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from os import PathLike

from syncscope.analysis.naming import assign_ids
from syncscope.analysis.prediction import Predictions, predict
from syncscope.analysis.reporting import trace_report
from syncscope.analysis.verdict import why_not_modelled
from syncscope.errors import SyncscopeError
from syncscope.findings.report import TraceReport
from syncscope.graph import Graph, build_graph
from syncscope.graph.collectives import Collectives, find_collectives
from syncscope.graph.edges import Edges, events_around, typed_edges
from syncscope.graph.places import Places
from syncscope.read import read_trace
from syncscope.replay.costs import Edit, Remedy
from syncscope.replay.engine import CycleError
from syncscope.replay.idle import IdleGaps, attribute_idle
from syncscope.replay.model import Gain, Replay
from syncscope.replay.timeline import Segment, Timeline, critical_path, predicted_timeline
from syncscope.rules import HOST_RULES, SYNC_RULES, TRACE_RULES
from syncscope.rules.base import Context, Diagnosis
from syncscope.rules.sites import diagnose_syncs
from syncscope.trace import Ints, Trace

# The host sets the pace where an infinitely fast one would save this share of the step.
_HOST_BOUND = 0.075


@dataclass(frozen=True)
class Study:
    graph: Graph
    collectives: Collectives
    idle: IdleGaps
    diagnoses: dict[str, Diagnosis]  # By finding id
    predictions: Predictions | None
    report: TraceReport

    @property
    def trace(self) -> Trace:
        return self.graph.trace

    def diagnosis(self, finding: str) -> Diagnosis:
        if finding not in self.diagnoses:
            known = ", ".join(list(self.diagnoses)[:10]) or "none"
            raise SyncscopeError(f"{self.trace.source}: there is no finding '{finding}' (its findings: {known})")
        return self.diagnoses[finding]

    def _replayable(self) -> Predictions:
        if self.predictions is None:
            raise SyncscopeError(f"{self.trace.source}: this trace cannot be replayed. {self.report.verdict.summary}")
        return self.predictions

    def remedies_of(self, findings: Iterable[str]) -> list[int]:
        """Findings that the replay has no fix for are passed over."""
        numbers = self._replayable().remedy_of
        return [numbers[each] for each in findings if self.diagnosis(each).remedy is not None]

    def what_if(self, findings: Iterable[str] = (), edit: Edit | None = None) -> Gain:
        return self._replayable().replay.gains([self.remedies_of(findings)], edit)[0]

    def predicted_timeline(self, findings: Iterable[str]) -> Timeline:
        return predicted_timeline(self._replayable().replay, self.remedies_of(findings))

    def critical_path(self, step: int) -> list[Segment]:
        self._replayable()
        if not 0 <= step < len(self.graph.steps):
            raise SyncscopeError(
                f"{self.trace.source}: there is no step {step}; it has 0 to {len(self.graph.steps) - 1}"
            )
        try:
            return critical_path(self.graph, self.collectives, step)
        except CycleError:
            raise SyncscopeError(f"{self.trace.source}: the times in step {step} contradict each other") from None

    def example(self, finding: str) -> int:
        """The event that shows a finding best: its longest in the steady state; -1 if it has none."""
        events = self.diagnosis(finding).events
        steady = events[self.graph.steady.holds(self.trace.start[events])]
        events = steady if len(steady) else events
        return int(events[(self.trace.end[events] - self.trace.start[events]).argmax()]) if len(events) else -1

    def around(self, finding: str) -> tuple[Ints, Edges]:
        event = self.example(finding)
        events = events_around(self.graph, event) if event >= 0 else self.diagnosis(finding).events
        return events, typed_edges(self.graph).among(events)


def study_file(path: str | PathLike[str], progress: Callable[[float], None] | None = None) -> Study:
    return study_trace(read_trace(path, progress))


def study_trace(trace: Trace) -> Study:
    graph = build_graph(trace)
    collectives = find_collectives(graph)
    context = Context(graph, collectives, Places(graph), attribute_idle(graph, collectives))
    diagnoses = list(diagnose_syncs(context, SYNC_RULES))
    modelled = why_not_modelled(graph) is None
    if modelled:
        diagnoses += [found for rule in TRACE_RULES for found in rule.check(context)]

    replay = _replay(context, diagnoses) if modelled else None
    if replay is not None:
        context = replace(context, replay=replay, host_limits=_host_limits(replay))
    on_host = [found for rule in HOST_RULES for found in rule.check(context)]
    diagnoses += on_host
    if replay is not None and _remedies(on_host):
        replay = Replay(replay.script, _remedies(diagnoses), replay.overhead_scale)

    by_id = assign_ids(diagnoses)
    predictions = predict(replay, by_id) if replay is not None else None
    return Study(graph, collectives, context.idle, by_id, predictions, trace_report(context, by_id, predictions))


def _host_limits(replay: Replay) -> bool:
    """With everything fixed that has been found so far."""
    fixed = [range(len(replay.remedies))]
    instant_host = Edit(host=[(replay.script.graph.steady, 0)])
    return bool(replay.steps_ns(fixed)[0] - replay.steps_ns(fixed, instant_host)[0] > _HOST_BOUND * replay.step_ns)


def _remedies(diagnoses: list[Diagnosis]) -> list[Remedy]:
    return [each.remedy for each in diagnoses if each.remedy is not None]


def _replay(context: Context, diagnoses: list[Diagnosis]) -> Replay | None:
    try:
        replay = Replay.of(context.graph, context.collectives, _remedies(diagnoses))
        return replay if len(replay.script.device) and replay.step_ns > 1 else None
    except CycleError:
        return None
