"""The report's account of what a CUDA graph can hold, and of what it gains."""

from collections.abc import Iterable

from msgspec.structs import replace

from syncscope.analysis.assessment import Assessment
from syncscope.analysis.prediction import Predictions, rounded
from syncscope.diagnosis.cuda_graph import Capture, plan_capture
from syncscope.diagnosis.cuda_graph.method_costs import estimate
from syncscope.diagnosis.cuda_graph.ways_out import OWN_FIX, Blocker
from syncscope.diagnosis.rule import finding_of_syncs
from syncscope.findings.cuda_graph import CudaGraph, Method, WayOut
from syncscope.findings.report import WORTHWHILE, Finding
from syncscope.findings.units import counted
from syncscope.rules.host.tiny_kernels import TinyKernels

_HOLDS = {
    "step": "One CUDA graph can capture the whole step.",
    "model": "A CUDA graph can capture the model, but not the whole step.",
    "none": "A CUDA graph cannot capture the step or the model.",
}
_OTHER_LIMITS = {"gpu": "the GPU", "input": "the data loader", "communication": "communication"}


def graph_report(assessment: Assessment) -> CudaGraph | None:
    context, predictions = assessment.context, assessment.trusted
    if predictions is None or context.graph.trace.framework != "torch":
        return None
    capture = context.once(plan_capture)
    if capture.scope is None:
        return None
    pricing = _Pricing(assessment, predictions, capture)
    ways: dict[str, WayOut] = {}
    for blocker in capture.blockers:
        for key in pricing.ids([blocker]):
            # The syncs that a switch causes go with that switch.
            way = blocker.way if assessment.diagnoses[key].rule is blocker.diagnosis.rule else OWN_FIX
            ways.setdefault(key, WayOut(finding=key, move=way.move, how=way.how, in_model=blocker.in_model))
    report = CudaGraph(
        scope=capture.scope,
        blockers=list(ways),
        ways_out=list(ways.values()),
        reason=f"{_HOLDS[capture.scope]} {_evidence(assessment, capture)}",
        obstacle=capture.limit.obstacle if capture.limit else None,
        method=capture.method,
    )
    if len(capture.graph_launches):
        return replace(report, reason=f"{report.reason} The program already launches CUDA graphs.")
    return pricing.priced(report, capture.method) if capture.method else report


def with_ways_out(findings: Iterable[Finding], report: CudaGraph | None) -> list[Finding]:
    """A sync that gains nothing alone says why it is not harmless."""
    ways = {each.finding: each for each in report.ways_out} if report and report.advised else {}
    return [
        replace(each, cause=f"{each.cause} A CUDA graph cannot capture this sync.")
        if each.id in ways and not each.harmless and (each.predicted_speedup or 1) < WORTHWHILE
        else each
        for each in findings
    ]


def _evidence(assessment: Assessment, capture: Capture) -> str:
    if capture.limit:
        return capture.limit.evidence
    shapes = " on the same shapes" * assessment.context.graph.trace.has_shapes
    return (
        f"The {counted(capture.steps_compared, 'step')} that were compared launch the same kernels{shapes}, and no "
        "sync in them has to stay."
    )


class _Pricing:
    def __init__(self, assessment: Assessment, predictions: Predictions, capture: Capture) -> None:
        self._assessment, self._capture, self._replay = assessment, capture, predictions.replay
        self._planned = [key for stage in predictions.plan for key in stage.fixes]
        self._owner, self._ids = finding_of_syncs(assessment.context.graph, assessment.diagnoses)

    def ids(self, blockers: Iterable[Blocker]) -> list[str]:
        return [key for each in blockers if (key := self._ids[self._owner[each.syncs[0]]])]

    def _fixable(self, blockers: Iterable[Blocker]) -> list[str]:
        keys = [key for key in self.ids(blockers) if key in self._replay.remedies]
        return [key for key in keys if self._assessment.diagnoses[key].advice.fix.is_reachable]

    def _speedup(self, method: Method, fixed: list[str]) -> float:
        edit = estimate(self._assessment.context, self._capture, method).likely
        return round(self._replay.baseline.step_ns / float(self._replay.steps_ns([fixed], edit)[0]), 4)

    def priced(self, report: CudaGraph, method: Method) -> CudaGraph:
        diagnoses = self._assessment.diagnoses
        finding = next((key for key in self._planned if isinstance(diagnoses[key].rule, TinyKernels)), None)
        if finding is None:
            return self._not_advised(report, method)
        speedup, span = rounded(self._replay.gains([self._planned])[0])
        alone = {
            each: self._speedup(
                each, self._fixable(one for one in self._capture.in_the_way(each) if one.way.move == "replace")
            )
            for each in self._capture.methods
        }
        return replace(
            report, advised=True, finding=finding, predicted_speedup=speedup, speedup_range=span, method_speedups=alone
        )

    def _not_advised(self, report: CudaGraph, method: Method) -> CudaGraph:
        fixed = self._fixable(self._capture.blockers)
        # What a compiler gains by fusing kernels is not the graph's.
        speedup = max(self._speedup("model-calls" if method == "compile" else method, fixed), 1)
        added = speedup * float(self._replay.steps_ns([fixed])[0]) / self._replay.baseline.step_ns
        if limit := _OTHER_LIMITS.get(self._assessment.verdict_alone.bound):
            why = f"{limit} is the bottleneck"
        elif added < WORTHWHILE:
            why = "it would gain little" + " once the syncs are fixed" * bool(fixed)
        else:
            why = "launches are not the main cost now"
        return replace(report, predicted_speedup=speedup, reason=f"{report.reason} It is not advised, since {why}.")
