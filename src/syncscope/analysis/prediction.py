"""Prices diagnoses with the replay."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from itertools import accumulate

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Diagnosis, Shown
from syncscope.diagnosis.syncs.run_rates import run_frequency, step_counts
from syncscope.findings.report import HOST_SYNC, WORTHWHILE, Bound
from syncscope.graph.arrays import NONE
from syncscope.replay.baseline import Baseline, find_baseline
from syncscope.replay.costs import Edit
from syncscope.replay.model import Gain, Replay, model_margin
from syncscope.replay.plan import Stage, make_plan
from syncscope.trace import NS_PER_MS

Diagnoses = Mapping[str, Diagnosis]
Keys = tuple[str, ...]

# The host sets the pace where an infinitely fast one would save this share of the step.
_HOST_BOUND = 0.075
# A sync gains at most about the time that it blocks. Below this share of the step, that bound is close enough, and it
# leaves at most a few hundred findings to replay one by one.
_NEGLIGIBLE_SHARE = 0.003
_ALWAYS_REPLAYED = 64
_MOST_OTHER_STEPS = 3
_RARE = 0.5  # A sync's rate in the run, over that in the trace


class Predictions(Struct, frozen=True):
    """Keys are finding ids."""

    replay: Replay
    host_limits: bool
    moot: frozenset[str]  # Diagnoses whose condition does not hold
    replayed: frozenset[str]  # Those with a remedy that are in the replayed steps
    gains: Mapping[Keys, Gain]  # Of each finding, and of each item
    trials: Mapping[str, float]
    every_sync: Gain
    reachable: Gain
    by_bound: Mapping[Bound, float]  # With all findings fixed that speak for a bound
    by_library: Mapping[str, float]  # On top of the reachable syncs
    plan: Sequence[Stage]
    harmless: frozenset[str]


def items_of(diagnoses: Diagnoses) -> list[Keys]:
    """Findings that one edit fixes."""
    found: dict[Hashable, list[str]] = {}
    for key, diagnosis in diagnoses.items():
        edit = diagnosis.advice.fix.edit if diagnosis.rule.category == HOST_SYNC else None
        found.setdefault((edit, diagnosis.advice.fix.owner) if edit else key, []).append(key)
    return [tuple(keys) for keys in found.values()]


def predict(context: Context, baseline: Baseline, diagnoses: Diagnoses) -> Predictions:
    replay = Replay(baseline, {key: each.remedy for key, each in diagnoses.items() if each.remedy})
    certain = [key for key in replay.remedies if diagnoses[key].shown == Shown.ALWAYS]
    host_limits = _host_limits(replay, certain)
    standing = {key: each for key, each in diagnoses.items() if host_limits or each.shown != Shown.IF_HOST_LIMITS}

    window = baseline.graph.steps.span(baseline.script.steps)
    fixable = {key: each for key, each in standing.items() if each.remedy}
    replayed = {
        key: each for key, each in fixable.items() if window.holds(baseline.graph.trace.start[each.events]).any()
    }
    syncs = tuple(key for key, each in fixable.items() if each.rule.category == HOST_SYNC)
    reachable = tuple(key for key in syncs if diagnoses[key].advice.fix.is_reachable)
    items = sorted(items_of(replayed), key=lambda keys: -sum(diagnoses[key].lost_ns for key in keys))
    gains = _gains(replay, replayed, [syncs, reachable], items)
    every_sync, within_reach = gains[syncs], gains[reachable]
    gains |= _gains_in_other_steps(context, replay, {key: each for key, each in fixable.items() if key not in replayed})

    # The window holds a rare sync more often than the run does, so what it adds to other fixes is overstated.
    usual = [keys for keys in items if gains[keys].speedup >= WORTHWHILE or not _are_rare(context, diagnoses, keys)]
    plan = _plan(replay, diagnoses, usual, gains)
    by_library, telling = _beyond_reach(replay, replayed, reachable, syncs)
    planned = [key for stage in plan for key in stage.fixes]
    moved = np.concatenate([NONE, *(diagnoses[key].moves_syncs for key in planned)])
    telling |= {*planned, *(key for key in syncs if len(moved) and np.isin(diagnoses[key].syncs, moved).any())}
    telling |= {
        key
        for keys, gain in gains.items()
        if keys in items or len(keys) == 1
        for key in keys
        if gain.speedup >= WORTHWHILE
    }
    harmless = {
        key for key in fixable if key not in telling and ((key,) in gains or not _recurs(baseline, fixable[key]))
    }

    trials = {
        key: float(replay.steps_ns([certain])[0] / replay.steps_ns([certain], each.trial.edit)[0])
        for key, each in standing.items()
        if each.trial
    }
    unpaid = {key for key in harmless if diagnoses[key].shown == Shown.IF_IT_PAYS}
    unpaid |= {key for key, gain in trials.items() if gain < WORTHWHILE}
    return Predictions(
        replay=replay,
        host_limits=host_limits,
        moot=frozenset(diagnoses.keys() - standing.keys() | unpaid),
        replayed=frozenset(replayed),
        gains=gains,
        trials=trials,
        every_sync=every_sync,
        reachable=within_reach,
        by_bound=_by_bound(replay, diagnoses, certain),
        by_library=by_library,
        plan=plan,
        harmless=frozenset(harmless),
    )


def _are_rare(context: Context, diagnoses: Diagnoses, keys: Keys) -> bool:
    members = [diagnoses[key] for key in keys]
    return all((run_frequency(context, each) or 1) < _RARE and not step_counts(context, each).all() for each in members)


def _host_limits(replay: Replay, fixed: Sequence[str]) -> bool:
    instant_host = Edit(host=[(replay.script.graph.steady, 0)])
    saved = replay.steps_ns([fixed])[0] - replay.steps_ns([fixed], instant_host)[0]
    return bool(saved > _HOST_BOUND * replay.baseline.step_ns)


def _recurs(baseline: Baseline, diagnosis: Diagnosis) -> bool:
    """Whether it is in a step after warm-up."""
    graph = baseline.graph
    return bool(np.isin(graph.steps.at(graph.trace.start[diagnosis.events]), graph.steps.warm).any())


def _gains(replay: Replay, diagnoses: Diagnoses, totals: list[Keys], items: list[Keys]) -> dict[Keys, Gain]:
    step_ns, steps = replay.baseline.step_ns, len(replay.script.graph.steps)
    by_loss = sorted(diagnoses, key=lambda key: -diagnoses[key].lost_ns)
    bounded: dict[Keys, Gain] = {}
    for key in by_loss[_ALWAYS_REPLAYED:]:
        share = diagnoses[key].lost_ns / steps / step_ns
        if share < _NEGLIGIBLE_SHARE and diagnoses[key].rule.category == HOST_SYNC:
            bounded[key,] = Gain(step_ns / (1 + share / 2), 1 + share / 2, 1, 1 + 2 * share)
    wanted = [keys for keys in (*items, *((key,) for key in by_loss)) if keys not in bounded]
    sets = list(dict.fromkeys([*totals, *wanted]))
    return bounded | dict(zip(sets, replay.gains(sets), strict=True))


def _gains_in_other_steps(context: Context, replay: Replay, diagnoses: Diagnoses) -> dict[Keys, Gain]:
    """Of findings that the replayed steps lack: what each saves where it occurs, over the run or all warm steps."""
    usual, graph = replay.baseline, replay.script.graph
    warm = graph.steps.warm
    steps = {key: graph.steps.at(graph.trace.start[each.events]) for key, each in diagnoses.items()}
    steps = {key: seen for key, each in steps.items() if len(seen := each[np.isin(each, warm)])}
    total_ns = int(graph.periods[warm].sum()) * usual.step_ns / max(usual.recorded_step_ns, 1)
    gains: dict[Keys, Gain] = {}
    for first in sorted({int(each[0]) for each in steps.values()})[:_MOST_OTHER_STEPS]:
        # A sync at the end of a step costs its time in the next.
        baseline = find_baseline(
            graph.within(range(first, first + 1 + (first + 1 in warm))), replay.script.collectives, usual
        )
        if baseline is None:
            continue
        keys, window = [key for key in steps if steps[key][0] == first], baseline.script.steps
        fixed = Replay(baseline, {key: replay.remedies[key] for key in keys}).steps_ns([[key] for key in keys])
        for key, step_ns in zip(keys, fixed.tolist(), strict=True):
            share_seen = max(float(np.isin(steps[key], window).mean()), 1 / len(steps[key]))
            saved = (baseline.step_ns - step_ns) * len(window) / share_seen
            share, frequency = saved / total_ns, run_frequency(context, diagnoses[key])
            if context.whole_run and frequency is not None:
                share = saved / len(graph.steps) * frequency / context.whole_run.mean_step_ns
            speedup = 1 / max(1 - share, 0.01)
            margin = 2 * model_margin(speedup, baseline.error)
            gains[key,] = Gain(usual.step_ns / speedup, speedup, speedup * (1 - margin), speedup * (1 + margin), "low")
    return gains


def _plan(replay: Replay, diagnoses: Diagnoses, items: list[Keys], gains: Mapping[Keys, Gain]) -> list[Stage]:
    """Of the items that the user can reach. The search knows each by its first finding."""
    members = {keys[0]: keys for keys in items if diagnoses[keys[0]].advice.fix.is_reachable}
    promising = sorted(members, key=lambda first: -round(gains[members[first]].speedup, 2))
    last = [first for first in promising if diagnoses[first].rule.comes_last]

    hurdles = {
        first: [
            other for other, keys in members.items() if any(np.isin(diagnoses[key].syncs, needed).any() for key in keys)
        ]
        for first in members
        if len(needed := diagnoses[first].needs_syncs)
    }

    def findings(firsts: Iterable[str]) -> Keys:
        with_hurdles = (each for first in firsts for each in (*hurdles.get(first, ()), first))
        return tuple(dict.fromkeys(key for first in with_hurdles for key in members[first]))

    def step_times(sets: Sequence[Sequence[str]]) -> np.ndarray:
        return replay.steps_ns([findings(firsts) for firsts in sets])

    stages = make_plan(step_times, [first for first in promising if first not in last], last)
    fixed = [findings(firsts) for firsts in accumulate(stage.fixes for stage in stages)]
    steps = [stage.step_ns for stage in stages]
    if replay.baseline.host_is_estimated:
        steps = [gain.step_ns for gain in replay.gains(fixed)]
    return [
        Stage(tuple(key for key in now if key not in before), step_ns, stage.best_alone)
        for stage, before, now, step_ns in zip(stages, [(), *fixed], fixed, steps, strict=False)
    ]


def _beyond_reach(
    replay: Replay, diagnoses: Diagnoses, reachable: Keys, syncs: Keys
) -> tuple[dict[str, float], set[str]]:
    """What each library could gain, and the syncs that cost something although the user cannot remove them."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for key in syncs:
        if key in diagnoses and key not in reachable:
            is_library = diagnoses[key].advice.fix.owner == "library"
            groups.setdefault((is_library, (diagnoses[key].library or "") if is_library else key), []).append(key)
    if not groups:
        return {}, set()
    sets = [reachable, syncs, *((*reachable, *keys) for keys in groups.values())]
    sets += [tuple(key for key in syncs if key not in keys) for keys in groups.values()]
    within_reach, best, *steps = replay.steps_ns(sets).tolist()
    by_library, telling = {}, set()
    for ((is_library, name), keys), added, left_out in zip(groups.items(), steps, steps[len(groups) :], strict=False):
        if is_library:
            by_library[name] = within_reach / added
        if within_reach / added >= WORTHWHILE or (within_reach / best >= WORTHWHILE and left_out > 1.02 * best):
            telling.update(keys)
    return by_library, telling


def _by_bound(replay: Replay, diagnoses: Diagnoses, keys: Sequence[str]) -> dict[Bound, float]:
    bounds: tuple[Bound, ...] = ("sync", "launch-queue", "input", "host")
    steps = replay.steps_ns([[key for key in keys if diagnoses[key].bound == bound] for bound in bounds])
    return dict(zip(bounds, (replay.baseline.step_ns / steps).tolist(), strict=True))


def rounded(gain: Gain) -> tuple[float, tuple[float, float]]:
    speedup = max(gain.speedup, 1)
    return round(speedup, 4), (round(min(max(gain.low, 1), speedup), 4), round(max(gain.high, speedup), 4))


def to_ms(ns: float | np.number) -> float:
    return round(float(ns) / NS_PER_MS, 6)
