"""One trace, analyzed, with everything that further questions about it need."""

from collections.abc import Callable, Iterable
from os import PathLike

from msgspec import Struct
from msgspec.structs import replace

from syncscope.analysis.assessment import assess
from syncscope.analysis.known_places import catalogue
from syncscope.analysis.prediction import Diagnoses, Predictions
from syncscope.analysis.reporting import trace_report
from syncscope.analysis.verdict import why_not_modelled
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Diagnosis
from syncscope.diagnosis.syncs.grouping import diagnose_syncs
from syncscope.diagnosis.syncs.skipped_calls import with_skipped_calls
from syncscope.errors import SyncscopeError
from syncscope.findings.report import TraceReport
from syncscope.graph import Graph, build_graph
from syncscope.graph.attribution.code_locations import Places
from syncscope.graph.parallel.collectives import Collectives, find_collectives
from syncscope.graph.structure.edges import Edges, events_around, typed_edges
from syncscope.read import read_trace
from syncscope.replay.baseline import find_baseline
from syncscope.replay.costs import Edit
from syncscope.replay.engine import CycleError
from syncscope.replay.idle import IdleGaps, attribute_idle
from syncscope.replay.model import Gain
from syncscope.replay.timeline import Segment, Timeline, critical_path, predicted_timeline
from syncscope.rules import SYNC_RULES
from syncscope.trace import Ints, Trace


class Study(Struct, frozen=True):
    context: Context
    diagnoses: Diagnoses  # By finding id
    predictions: Predictions | None
    report: TraceReport

    @property
    def graph(self) -> Graph:
        return self.context.graph

    @property
    def trace(self) -> Trace:
        return self.graph.trace

    @property
    def collectives(self) -> Collectives:
        return self.context.collectives

    @property
    def idle(self) -> IdleGaps:
        return self.context.idle

    def diagnosis(self, finding: str) -> Diagnosis:
        if finding not in self.diagnoses:
            known = ", ".join(list(self.diagnoses)[:10]) or "none"
            raise SyncscopeError(f"{self.trace.source}: there is no finding '{finding}' (its findings: {known})")
        return self.diagnoses[finding]

    def _replayable(self) -> Predictions:
        if self.predictions is None:
            raise SyncscopeError(f"{self.trace.source}: this trace cannot be replayed. {self.report.verdict.summary}")
        return self.predictions

    def remedies_of(self, findings: Iterable[str]) -> list[str]:
        """Findings that the replay has no fix for are passed over."""
        return [each for each in findings if self.diagnosis(each).remedy is not None]

    def what_if(self, findings: Iterable[str] = (), edit: Edit | None = None) -> Gain:
        return self._replayable().replay.gains([self.remedies_of(findings)], edit)[0]

    def predicted_timeline(self, findings: Iterable[str]) -> Timeline:
        return predicted_timeline(self._replayable().replay, self.remedies_of(findings))

    def critical_path(self, step: int) -> list[Segment]:
        self._replayable()
        if not 0 <= step < len(self.graph.steps):
            first = self.graph.first_step
            hint = f". The report numbers them from {first}, and so does path --step-number" if first else ""
            raise SyncscopeError(
                f"{self.trace.source}: there is no step {step}; it has 0 to {len(self.graph.steps) - 1}{hint}"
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
    is_modelled = why_not_modelled(graph) is None
    baseline = find_baseline(graph, collectives) if is_modelled else None
    idle, known = attribute_idle(graph, collectives), catalogue(trace.profiler.keeps_folders)
    context = Context(graph, collectives, Places(graph), idle, known, baseline)
    on_syncs = with_skipped_calls(context, list(diagnose_syncs(context, SYNC_RULES)))
    context.on_syncs.extend(on_syncs)
    usual = assess(context, on_syncs, is_modelled)
    others = [assess(_within(context, kind.run), on_syncs, is_modelled) for kind in graph.steps.kinds[1:]]
    return Study(context, usual.diagnoses, usual.predictions, trace_report(usual, others))


def _within(context: Context, steps: range) -> Context:
    graph = context.graph.within(steps)
    baseline = find_baseline(graph, context.collectives, context.baseline) if context.baseline else None
    return replace(context, graph=graph, baseline=baseline)
