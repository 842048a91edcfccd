"""The little that a job needs to keep of one rank's trace."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from syncscope.analysis.job.activity import Samples, sample_computation
from syncscope.analysis.job.rank_replay import RankReplay, replay_of_rank
from syncscope.analysis.study import Study
from syncscope.diagnosis.communication import UNLESS_LATE
from syncscope.findings.report import TraceReport
from syncscope.graph.arrays import NONE, groups, look_up, median
from syncscope.graph.attribution.host_activity import find_culprits, stack_hint
from syncscope.graph.loop.steps import step_number
from syncscope.graph.spans import Spans
from syncscope.replay.idle import waiting_for_peers
from syncscope.trace import NS_PER_MS, CollectiveInfo, Ints, Mask, Role

_PASSES = ("forward", "backward", "optimizer")
_STALL = 20  # Times an operator's median

# The step's number, the process group, the operation, its turn in the step, and how many turns there are.
CollectiveKey = tuple[int, str, str, int, int]


@dataclass(frozen=True)
class Mail:
    """A pipeline stage's sends and receives, in the order of their calls."""

    collective: Ints
    is_send: Mask
    peer: Ints  # Its rank in the job; -1 where the trace does not say
    is_forward: Mask
    step: Ints  # The step's number
    is_steady: Mask


@dataclass(frozen=True)
class Digest:
    file: str
    report: TraceReport
    origin_ns: int
    step_numbers: tuple[int, ...]
    steady: range
    finished: Ints  # By step boundary
    keys: tuple[CollectiveKey | None, ...]  # By collective; None for one that cannot be matched
    arrived: Ints
    done: Ints
    exposed: Spans
    compute_ns: float  # In a steady step
    passes_host_ms: float  # What a pipeline's stage needs to launch a step; 0 for other ranks
    culprits: str  # What the host does while the GPU waits for it
    mail: Mail
    computation: Samples
    headlines: dict[str, str]  # By the id of a finding on communication or on a root cause, its words for a verdict
    replay: RankReplay | None

    @property
    def rank(self) -> int:
        return self.report.rank or 0


def digest_study(file: str, study: Study) -> Digest:
    graph, collectives, work = study.graph, study.collectives, study.graph.work
    numbers = _step_numbers(study)
    computing = np.flatnonzero(graph.trace.role[work.event] != Role.COLLECTIVE)
    compute = work.spans(computing) & graph.steady_on_gpu
    starved = (study.idle.caused_by("host-work") | study.idle.caused_by("sync")) & graph.steady
    culprits = find_culprits(graph, starved) if len(collectives) else []
    names = ", ".join(culprit.name for culprit in culprits)
    mail = _mail(study, numbers)
    return Digest(
        file=file,
        report=study.report,
        origin_ns=graph.trace.origin_ns,
        step_numbers=numbers,
        steady=graph.steps.steady,
        finished=graph.finished,
        keys=_keys(study, numbers, mail),
        arrived=collectives.arrived,
        done=collectives.done,
        exposed=waiting_for_peers(graph, collectives),
        compute_ns=compute.total / len(graph.steps.steady),
        passes_host_ms=_passes_host_ms(study) if len(mail.collective) else 0,
        culprits=f"{names}.{stack_hint(graph, culprits)}" if names else "",
        mail=mail,
        computation=sample_computation(study),
        headlines=_headlines(study),
        replay=replay_of_rank(study, numbers, is_stage=len(mail.collective) > 0),
    )


def _passes_host_ms(study: Study) -> float:
    """Without calls that stall, as in a cudaMalloc behind a running receive. Moving layers would not move those."""
    graph, trace = study.graph, study.trace
    operators = graph.nesting.operators
    duration = trace.end[operators] - trace.start[operators]
    stalls = np.zeros(len(operators), dtype=bool)
    for _, alike in groups(trace.name[operators]):
        stalls[alike] = duration[alike] > max(_STALL * median(duration[alike]), NS_PER_MS)
    usual = graph.steady - graph.spans(operators[stalls])
    phases = study.context.phases.spans
    return sum(study.context.host_ms(spans & usual) for name, spans in phases.items() if name in _PASSES)


def _step_numbers(study: Study) -> tuple[int, ...]:
    """The N of ProfilerStep#N, on which ranks agree even where one recorded fewer steps."""
    trace, steps = study.trace, study.graph.steps
    marks = trace.with_role(Role.STEP)
    marks = look_up(trace.start[marks], marks, steps.bounds[:-1])
    found = [step_number(trace.name_of(mark)) for mark in marks if mark >= 0]
    numbers = tuple(number for number in found if number is not None)
    return numbers if len(set(numbers)) == len(steps) else tuple(range(len(steps)))


def _keys(study: Study, numbers: tuple[int, ...], mail: Mail) -> tuple[CollectiveKey | None, ...]:
    trace, collectives = study.trace, study.collectives
    kinds: list[tuple[int, str, str] | None] = []
    for event, step in zip(collectives.event.tolist(), study.graph.steps.at(collectives.issued).tolist(), strict=True):
        info = trace.collectives.get(event, CollectiveInfo())
        operation = info.operation or trace.name_of(event).partition("(")[0]
        # A send meets a receive on one other rank, not its own like on all.
        matchable = step >= 0 and operation.lower() not in ("send", "recv", "gloo:send", "gloo:recv")
        # With no group to go by, one stage's replicas would be matched with another's.
        matchable &= bool(info.group or info.group_ranks) or not len(mail.collective)
        kinds.append((numbers[step], f"{info.group}{hash(info.group_ranks)}", operation) if matchable else None)
    for at in mail.collective.tolist():
        kinds[at] = None
    totals = Counter(kinds)
    turns: Counter[object] = Counter()
    keys: list[CollectiveKey | None] = []
    for kind in kinds:
        keys.append(kind and (*kind, turns[kind], totals[kind]))
        turns[kind] += 1
    return tuple(keys)


def _mail(study: Study, numbers: tuple[int, ...]) -> Mail:
    graph, parallelism = study.graph, study.context.parallelism
    if parallelism is None or not (serving := parallelism.serving("pipeline")).any():
        return Mail(NONE, NONE > 0, NONE, NONE > 0, NONE, NONE > 0)
    exchanges, passes = parallelism.exchanges, parallelism.passes
    step = graph.steps.at(parallelism.asked[exchanges.messages.collective])
    kept = serving[exchanges.messages.collective] & (step >= 0)
    collective, is_send = exchanges.messages.collective[kept], exchanges.messages.is_send[kept]
    asked = parallelism.asked[collective]
    is_forward = np.where(is_send, passes.in_forward(asked), passes.forward_is_next(asked))
    steps = np.array(numbers)[step[kept]]
    return Mail(collective, is_send, exchanges.messages.peer[kept], is_forward, steps, graph.steady.holds(asked))


def _headlines(study: Study) -> dict[str, str]:
    words = {
        key: (each.advice.problem or each.rule.problem, each.advice.action or each.rule.action)
        for key, each in study.diagnoses.items()
        if each.rule.category == "communication" or each.is_root_cause
    }
    return {
        key: f"{problem.removesuffix(UNLESS_LATE)}: {action}"
        for key, (problem, action) in words.items()
        if problem and action
    }
