"""What limits the step, in one sentence. The main finding's rule brings the words."""

from collections.abc import Sequence

from syncscope.analysis.prediction import Diagnoses, Keys, Predictions
from syncscope.analysis.root_cause import root_cause
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Diagnosis
from syncscope.diagnosis.shape_stalls import find_stalls
from syncscope.findings.report import HOST_SYNC, REACHABLE, WORTHWHILE, Bound, Finding, Verdict
from syncscope.findings.units import counted
from syncscope.graph import Graph
from syncscope.replay.idle import waiting_for_peers

# Shares of the step. A cause below the first is never the limit, and one above the second always beats the host's pace.
_LEAST_LOSS, _DECISIVE_LOSS = 0.06, 0.12
_MOSTLY_WARM_UP = 0.3
_WELL_USED = 0.85
_UNLIKE_THE_RUN = 2  # The replayed step over the timed one
_NO_ONE_CAUSE = "there is no single cause, so see where its time goes"


def why_not_modelled(graph: Graph) -> str | None:
    return next((anomaly.reason for anomaly in graph.anomalies if anomaly.reason), None)


def find_bound(context: Context, predictions: Predictions | None) -> Bound:
    if predictions is None or _is_mostly_warm_up(context):
        return "unknown"
    baseline = predictions.replay.baseline
    if baseline.unexplained_share > max(0.5, 2 * _exposed_share(context)) or _was_disturbed(context):
        return "unknown"
    if baseline.loader_ns > WORTHWHILE * baseline.fed_ns:
        return "input"
    loss = {bound: 1 - 1 / speedup for bound, speedup in predictions.by_bound.items()}
    exposed, busy = _exposed_share(context), baseline.busy_share
    if exposed and (not predictions.host_limits or exposed > context.share(context.idle.caused_by("host-work"))):
        loss["communication"] = exposed
    bound = max(loss, key=loss.__getitem__)
    # Loading is host work like any other, so it is the limit only where it is a large part of that.
    decisive = (bound != "input" or not predictions.host_limits) and loss[bound] >= _DECISIVE_LOSS
    if not decisive and loss[bound] < max(_LEAST_LOSS, (1 - busy - loss[bound]) / 2):
        bound = "host" if predictions.host_limits else "gpu"
    return "unknown" if bound == "gpu" and busy < _WELL_USED and baseline.unexplained_share > (1 - busy) / 2 else bound


def judge(
    context: Context, bound: Bound, diagnoses: Diagnoses, findings: Sequence[Finding], predictions: Predictions | None
) -> Verdict:
    if predictions is None:
        return Verdict(bound=bound, summary=f"This trace cannot tell what limits the step: {_why_unknown(context)}.")
    return Verdict(bound=bound, summary=_Summary(context, diagnoses, findings, predictions).of(bound))


def with_caveats(verdict: Verdict, graph: Graph, diagnoses: Diagnoses) -> Verdict:
    """What the verdict leaves out comes before it."""
    summary, caveats = verdict.summary, [each.advice.caveat for each in diagnoses.values()]
    if graph.steps.kinds and verdict.bound != "unknown":
        summary = f"In the {graph.steps.kinds[0].name} steps, {_uncapitalized(summary)}"
    if any(anomaly.code == "truncated" for anomaly in graph.anomalies) and not why_not_modelled(graph):
        caveats.insert(0, "The file is cut off, and this report covers only the part that is left.")
    return Verdict(bound=verdict.bound, summary=" ".join(filter(None, [*caveats, summary])))


def _uncapitalized(sentence: str) -> str:
    return sentence[0].lower() + sentence[1:] if sentence[1:2].islower() or sentence[1:2] == " " else sentence


def _is_mostly_warm_up(context: Context) -> bool:
    is_short = len(context.graph.steps.steady) < 3 and not context.once(find_stalls)
    return is_short and context.share(context.graph.one_off) > _MOSTLY_WARM_UP


def _was_disturbed(context: Context) -> bool:
    """The recorded steps waited for something that the timed ones did not, so their syncs seem to cost too much."""
    baseline = context.baseline
    if baseline is None or not 0 < _UNLIKE_THE_RUN * baseline.timed_ns < baseline.replayed_ns:
        return False
    return context.share(context.idle.caused_by("unknown")) > _DECISIVE_LOSS


def _why_unknown(context: Context) -> str:
    if context.baseline is None:
        return why_not_modelled(context.graph) or "its steps hold no GPU work that can be replayed"
    if _is_mostly_warm_up(context):
        return "it shows mostly start-up, so record again after a few steps of warm-up"
    if _was_disturbed(context):
        return "something that it does not show delayed the recorded steps, such as another process on the GPU"
    return "much of it is waiting for something that it does not show, such as another process on the GPU"


def _exposed_share(context: Context) -> float:
    return context.share(waiting_for_peers(context.graph, context.collectives)) if len(context.collectives) else 0


class _Summary:
    def __init__(
        self, context: Context, diagnoses: Diagnoses, findings: Sequence[Finding], predictions: Predictions
    ) -> None:
        self._context, self._diagnoses, self._findings, self._predictions = context, diagnoses, findings, predictions
        self._busy = predictions.replay.baseline.busy_share
        self._syncs = [each for each in findings if each.category == HOST_SYNC and each.id in predictions.replayed]

    def of(self, bound: Bound) -> str:
        if cause := root_cause(self._diagnoses, self._predictions, bound):
            return self._on_cause(cause)
        main = self._main(bound)
        if bound == "sync":
            return self._on_syncs(main) + self._within_reach()
        if bound == "communication" and main is None:
            return f"The GPU waits for other ranks for {_exposed_share(self._context):.0%} of the step."
        if main is None:
            return self._on_gpu() if bound == "gpu" else f"{self._on_host()}: {_NO_ONE_CAUSE}."
        rule, advice = self._diagnoses[main.id].rule, self._diagnoses[main.id].advice
        problem = advice.problem or rule.problem or (self._on_busy_gpu() if bound == "gpu" else self._on_host())
        outcome = self._outcome(main.predicted_speedup, self._diagnoses[main.id])
        return f"{problem}: {advice.action or rule.action}{outcome}."

    def _on_cause(self, keys: Keys) -> str:
        diagnosis = max((self._diagnoses[key] for key in keys), key=lambda each: each.lost_ns)
        rule, advice = diagnosis.rule, diagnosis.advice
        outcome = self._outcome(self._predictions.gains[keys].speedup, diagnosis)
        return f"{advice.problem or rule.problem}: {advice.action or rule.action}{outcome}."

    def _main(self, bound: Bound) -> Finding | None:
        telling = (each for each in self._findings if not each.harmless and each.fix_owner in REACHABLE)
        return next((each for each in telling if self._diagnoses[each.id].bound == bound), None)

    def _outcome(self, speedup: float | None, diagnosis: Diagnosis) -> str:
        alone, plan = speedup or 1, self._predictions.plan
        planned = self._predictions.replay.baseline.step_ns / plan[-1].step_ns if plan else 1
        if alone < WORTHWHILE:
            return f". The whole plan gives {planned:.2f}x" if speedup and plan else ""
        more = f" ({planned:.2f}x with the whole plan)" if planned >= WORTHWHILE * alone else ""
        return f", and the step runs {'up to ' * diagnosis.rule.is_ceiling}{alone:.2f}x as fast{more}"

    def _on_syncs(self, main: Finding | None) -> str:
        every, speedup = self._predictions.every_sync.speedup, self._predictions.reachable.speedup
        others = [each for each in self._syncs if each.fix_owner not in REACHABLE and not each.harmless]
        libraries = " and ".join(
            sorted({each.library or "a library" for each in others if each.fix_owner == "library"})
        )
        if speedup < WORTHWHILE and others:
            if (advice := self._diagnoses[others[0].id].advice).problem:
                return f"{advice.problem}: {advice.action}."
            if libraries:
                return (
                    f"The host stops to wait for the GPU inside {libraries}, where your code cannot change it. Without "
                    f"those waits the step would run {every:.2f}x as fast."
                )
            return (
                "The host stops to wait for values that it needs: if you can hide those waits, the step runs up to "
                f"{every:.2f}x as fast."
            )
        places, outcome = self._counted_places(), f"the step runs {speedup:.2f}x as fast"
        if main is not None:
            rule, advice = self._diagnoses[main.id].rule, self._diagnoses[main.id].advice
            if (problem := advice.problem or rule.problem) and (rule.leads or len(places) == 1):
                return f"{problem}: {advice.action or rule.action}, and {outcome}."
        where, them = ("one place", "it") if len(places) <= 1 else (counted(len(places), "place"), "them")
        if 0 < (costly := sum(not each.harmless for each in self._syncs if each.id in places)) < len(places):
            them = f"them ({costly} {'matters' if costly == 1 else 'matter'} most)"
        if others:
            rest = f"Only {libraries} can remove the rest" if libraries else "It needs the other waits"
            return (
                f"The host stops to wait for the GPU in {where} that you can change: fix {them}, and {outcome}. {rest}."
            )
        return f"The host stops to wait for the GPU in {where}: fix {them}, and {outcome}."

    def _within_reach(self) -> str:
        """Where the waits must stay, the best fix that the user does have."""
        others = [each for each in self._findings if each.category != HOST_SYNC and each.fix_owner in REACHABLE]
        best = max(others, key=lambda each: each.predicted_speedup or 1, default=None)
        if self._predictions.reachable.speedup >= WORTHWHILE or not best or (best.predicted_speedup or 1) < WORTHWHILE:
            return ""
        diagnosis = self._diagnoses[best.id]
        action = diagnosis.advice.action or diagnosis.rule.action
        return f" What you can do: {action}{self._outcome(best.predicted_speedup, diagnosis)}." if action else ""

    def _counted_places(self) -> list[str]:
        """The places that the headline's figure takes: the harmless ones too, unless they make no difference."""
        reachable = [each for each in self._syncs if each.fix_owner in REACHABLE]
        costly = [each.id for each in reachable if not each.harmless]
        if (
            len(costly) < len(reachable)
            and self._predictions.replay.gains([costly])[0].step_ns > 1.005 * self._predictions.reachable.step_ns
        ):
            return [each.id for each in reachable]
        return costly

    def _on_host(self) -> str:
        share = f"only {self._busy:.0%}" if self._busy >= 0.01 else "under 1%"
        return f"The host cannot keep up, so the GPU is busy {share} of the time"

    def _on_gpu(self) -> str:
        if self._busy < _WELL_USED:
            return (
                f"The host keeps up, but the GPU loses {1 - self._busy:.0%} of the time between short kernels: fuse "
                "them, or raise the batch size."
            )
        return f"{self._on_busy_gpu()}: only faster kernels or less work will shorten the step."

    def _on_busy_gpu(self) -> str:
        aside = (
            ", and removing syncs gains little" if self._syncs and self._predictions.every_sync.speedup < 1.1 else ""
        )
        busy = "never waits" if self._busy >= 0.995 else f"is busy {self._busy:.0%} of the time"
        return f"The GPU {busy}{aside}"
