"""The little that a job needs to keep of one rank's trace."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from syncscope.analysis.study import Study
from syncscope.findings.report import TraceReport
from syncscope.graph.arrays import look_up, pick
from syncscope.graph.culprits import find_culprits, stack_hint
from syncscope.graph.host_rows import Row
from syncscope.graph.spans import Spans
from syncscope.graph.steps import step_number
from syncscope.replay.engine import Program
from syncscope.replay.idle import waiting_for_peers
from syncscope.trace import CollectiveInfo, Ints, Role

# The step's number, the process group, the operation, its turn in the step, and how many turns there are.
CollectiveKey = tuple[int, str, str, int, int]


@dataclass(frozen=True)
class RankReplay:
    program: Program
    steps: tuple[int, ...]  # Step numbers
    collective_node: Ints  # By collective; -1 outside those steps
    findings: tuple[str | None, ...]  # By the program's fix number; None for a fix that it cannot switch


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
    culprits: str  # What the host does while the GPU waits for it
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
    return Digest(
        file=file,
        report=study.report,
        origin_ns=graph.trace.origin_ns,
        step_numbers=numbers,
        steady=graph.steps.steady,
        finished=graph.finished,
        keys=_keys(study, numbers),
        arrived=collectives.arrived,
        done=collectives.done,
        exposed=waiting_for_peers(graph, collectives),
        compute_ns=compute.total / len(graph.steps.steady),
        culprits=f"{names}.{stack_hint(graph, culprits)}" if names else "",
        replay=_replay(study, numbers),
    )


def _step_numbers(study: Study) -> tuple[int, ...]:
    """The N of ProfilerStep#N, on which ranks agree even where one recorded fewer steps."""
    trace, steps = study.trace, study.graph.steps
    marks = trace.with_role(Role.STEP)
    marks = look_up(trace.start[marks], marks, steps.bounds[:-1])
    found = [step_number(trace.name_of(mark)) for mark in marks if mark >= 0]
    numbers = tuple(number for number in found if number is not None)
    return numbers if len(set(numbers)) == len(steps) else tuple(range(len(steps)))


def _keys(study: Study, numbers: tuple[int, ...]) -> tuple[CollectiveKey | None, ...]:
    trace, collectives = study.trace, study.collectives
    kinds: list[tuple[int, str, str] | None] = []
    for event, step in zip(collectives.event.tolist(), study.graph.steps.at(collectives.issued).tolist(), strict=True):
        info = trace.collectives.get(event, CollectiveInfo())
        operation = info.operation or trace.name_of(event).partition("(")[0]
        # A send meets a receive on one other rank, not its own like on all.
        matchable = step >= 0 and operation.lower() not in ("send", "recv", "gloo:send", "gloo:recv")
        kinds.append((numbers[step], f"{info.group}{hash(info.group_ranks)}", operation) if matchable else None)
    totals = Counter(kinds)
    turns: Counter[object] = Counter()
    keys: list[CollectiveKey | None] = []
    for kind in kinds:
        keys.append(kind and (*kind, turns[kind], totals[kind]))
        turns[kind] += 1
    return tuple(keys)


def _replay(study: Study, numbers: tuple[int, ...]) -> RankReplay | None:
    if study.predictions is None or study.report.step_ms is None:
        return None
    replay, collectives = study.predictions.replay, study.collectives
    script, wiring = replay.script, replay.unprofiled
    done = np.flatnonzero(script.host.kind == Row.DONE)
    on_host = pick(wiring.host_node, look_up(script.host.event[done], done, collectives.event))
    on_gpu = look_up(script.device.work, wiring.device_node, collectives.work)
    steps = numbers[script.steps.start : script.steps.stop]
    findings = tuple(
        None if remedy.estimate and not len(remedy.syncs) else key for key, remedy in replay.remedies.items()
    )
    return RankReplay(wiring.program.bare(), steps, np.maximum(on_host, on_gpu), findings)
