"""One rank's program for the joint replay, with what each estimated fix would change in it."""

from dataclasses import dataclass

import numpy as np

from syncscope.analysis.study import Study
from syncscope.diagnosis.split_work import computing, in_passes
from syncscope.graph.arrays import look_up, pick
from syncscope.graph.structure.host_rows import Row
from syncscope.replay.costs import Edit
from syncscope.replay.engine import Floats, Program
from syncscope.replay.model import Replay
from syncscope.trace import Ints


@dataclass(frozen=True)
class Change:
    """Each array has a row for the likely, the worst and the best outcome."""

    weights: Floats  # Added to each edge, before the collectives change
    collectives: Floats  # The factor on each one's transfer


@dataclass(frozen=True)
class RankReplay:
    program: Program
    steps: tuple[int, ...]  # Step numbers
    collective_node: Ints  # By collective; -1 outside those steps
    findings: tuple[str | None, ...]  # By the program's fix number; None for a fix that it cannot switch
    changes: dict[str, Change]  # By finding id
    twice_the_layers: Floats | None  # For a pipeline's stage: what that adds to each edge


def replay_of_rank(study: Study, numbers: tuple[int, ...], is_stage: bool) -> RankReplay | None:
    if study.predictions is None or study.report.step_ms is None:
        return None
    replay, collectives = study.predictions.replay, study.collectives
    script, wiring = replay.script, replay.unprofiled
    done = np.flatnonzero(script.host.kind == Row.DONE)
    on_host = pick(wiring.host_node, look_up(script.host.event[done], done, collectives.event))
    on_gpu = look_up(script.device.work, wiring.device_node, collectives.work)
    findings = tuple(
        None if remedy.estimate and not len(remedy.syncs) else key for key, remedy in replay.remedies.items()
    )
    changes = {
        key: change
        for key in study.predictions.replayed & study.diagnoses.keys()
        if (change := _change(replay, key, len(collectives)))
    }
    doubled = None
    if is_stage:
        edit = Edit(host=[(in_passes(study.context), 2)], work=[(computing(study.context), 2)])
        doubled = _added(wiring.program, replay.edited(edit))
    steps = numbers[script.steps.start : script.steps.stop]
    return RankReplay(wiring.program.bare(), steps, np.maximum(on_host, on_gpu), findings, changes, doubled)


def _change(replay: Replay, key: str, collectives: int) -> Change | None:
    if (estimate := replay.remedies[key].estimate) is None:
        return None
    program, edits = replay.unprofiled.program, (estimate.likely, estimate.worst, estimate.best)
    factors = np.array([edit.collective_factors(collectives) for edit in edits])
    if not estimate.likely.collectives:
        programs = replay.outcomes(key)
    elif estimate.likely.work:
        programs = [replay.edited(Edit(work=edit.work)) for edit in edits]
    else:
        programs = [program] * len(edits)
    added = [weights for each in programs if (weights := _added(program, each)) is not None]
    return Change(np.array(added), factors) if len(added) == len(edits) else None


def _added(program: Program, edited: Program) -> Floats | None:
    """None where the edit changes the edges themselves."""
    if not (np.array_equal(program.source, edited.source) and np.array_equal(program.target, edited.target)):
        return None
    # An edge that only a fix brings has no weight before it.
    is_there = np.isfinite(program.weight)
    return np.where(is_there, edited.weight, 0) - np.where(is_there, program.weight, 0)
