"""What limits the step, in one sentence."""

from syncscope.analysis.prediction import Predictions, gpu_step_ns
from syncscope.findings.report import HOST_SYNC, Bound, Finding, Verdict
from syncscope.graph import Graph
from syncscope.replay.idle import waiting_for_peers
from syncscope.rules.base import Context

_BOUND_OF: dict[str, Bound] = {HOST_SYNC: "sync", "launch-queue": "launch-queue", "input-pipeline": "input"}
# Shares of the step. A cause below the first is never the limit, and one above the second always beats the host's pace.
_LEAST_LOSS, _DECISIVE_LOSS = 0.06, 0.12
_MOSTLY_WARM_UP = 0.3
_WELL_USED = 0.85
_UNEXPLAINED = "much of it is waiting for something that it does not show, such as another process on the GPU"


def unknown(reason: str) -> Verdict:
    return Verdict(bound="unknown", summary=f"This trace cannot tell what limits the step: {reason}.")


def judge(context: Context, findings: list[Finding], predictions: Predictions | None) -> Verdict:
    graph = context.graph
    if predictions is None:
        return unknown(why_not_modelled(graph) or "its steps hold no GPU work that can be replayed")
    if context.share(graph.one_off) > _MOSTLY_WARM_UP and len(graph.steps.steady) < 3:
        return unknown("it shows mostly start-up, so record again after a few steps of warm-up")
    if predictions.replay.unexplained_share > 0.5 and not len(context.collectives):
        return unknown(_UNEXPLAINED)

    gains = predictions.by_category
    loss = {bound: 1 - 1 / gains[category].speedup for category, bound in _BOUND_OF.items() if category in gains}
    busy = min(gpu_step_ns(predictions.replay) / predictions.replay.step_ns, 1)
    if len(context.collectives):
        exposed = context.share(waiting_for_peers(graph, context.collectives))
        if not context.host_limits or exposed > context.share(context.idle.caused_by("host-work")):
            loss["communication"] = exposed
    bound = max(loss, key=loss.__getitem__)
    host_loss = 1 - busy - loss[bound]
    # Loading is host work like any other, so it is the limit only where it is a large part of that.
    decisive = bound != "input" and loss[bound] >= _DECISIVE_LOSS
    if not decisive and loss[bound] < max(_LEAST_LOSS, host_loss / 2):
        bound = "host" if context.host_limits else "gpu"
    if bound == "gpu" and busy < _WELL_USED and predictions.replay.unexplained_share > (1 - busy) / 2:
        return unknown(_UNEXPLAINED)
    return Verdict(bound=bound, summary=_summary(bound, findings, predictions, busy, loss.get(bound, 0)))


def why_not_modelled(graph: Graph) -> str | None:
    if any(anomaly.code == "no-whole-step" for anomaly in graph.anomalies):
        return "the file is cut off before the end of its first step"
    if graph.trace.vendor == "other":
        return "its accelerator is not one that syncscope models"
    if not len(graph.work):
        return "it has no GPU activity, so record again on a GPU, with its activity switched on"
    if not len(graph.work.linked):
        return "none of its GPU work is linked to a launch on the host"
    return None


def _summary(bound: Bound, findings: list[Finding], predictions: Predictions, busy: float, loss: float) -> str:
    rules = {finding.rule for finding in findings if not finding.harmless}
    syncs = [finding for finding in findings if finding.category == HOST_SYNC]
    speedup = f"{1 / max(1 - loss, 1e-6):.2f}x"
    if bound == "sync":
        count = sum(not finding.harmless for finding in syncs)
        if "launch-blocking" in rules:
            return (
                f"Every launch waits for its kernel: switch launch blocking off, and the step runs {speedup} as fast."
            )
        if count == 1 and "background-copy" in rules:
            return (
                f"A background thread's copy holds up the step: pin it, give it its own stream, and it runs {speedup} "
                "as fast."
            )
        places, them = ("one place", "it") if count <= 1 else (f"{count} places", "them")
        return f"The host stops to wait for the GPU in {places}: fix {them}, and the step runs {speedup} as fast."
    if bound == "launch-queue":
        return (
            "The launch queue fills up and runs dry while the host is away: interleave the host's work with the GPU's, "
            f"and the step runs {speedup} as fast."
        )
    if bound == "input":
        return f"The GPU waits for data: load batches ahead of it, and the step runs up to {speedup} as fast."
    if bound == "communication":
        return (
            f"The GPU waits for other ranks for {loss:.0%} of the step: analyze all ranks together to see which and "
            "why."
        )
    aside = ", and removing syncs gains little" if syncs and predictions.by_category[HOST_SYNC].speedup < 1.1 else ""
    if bound == "gpu" and "serial-devices" in rules:
        return "The GPUs work one after another, so only one is busy at a time: pipeline micro-batches through them."
    if bound == "gpu" and busy < _WELL_USED:
        return (
            f"The host keeps up, but the GPU loses {1 - busy:.0%} of the time between short kernels: fuse them, or "
            "raise the batch size."
        )
    if bound == "gpu":
        return f"The GPU is busy {busy:.0%} of the time{aside}: only faster kernels or less work will shorten the step."
    actions = {
        "data-parallel": "move from nn.DataParallel to DistributedDataParallel",
        "cpu-contention": "run fewer CPU threads",
    }
    on_host = max(
        (each for each in findings if each.category in ("launch-bound", "host-work")),
        key=lambda each: each.blocked_ms,
        default=None,
    )
    fewer_launches = on_host is not None and on_host.category == "launch-bound"
    usual = "make fewer, larger launches" if fewer_launches else "cut down the host's own work"
    action = next((words for rule, words in actions.items() if rule in rules), usual)
    share = f"only {busy:.0%}" if busy >= 0.01 else "under 1%"
    return f"The host cannot keep up, so the GPU is busy {share} of the time{aside}: {action}."
