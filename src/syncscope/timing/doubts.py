"""The notes that say why a timing may mislead."""

import statistics
from collections.abc import Iterator

from syncscope.findings.units import ms
from syncscope.timing.measured import Measured
from syncscope.timing.settings import Settings

NOT_TIMED = "No step was timed alone. The figures are from observed steps, which are slower, of runs side by side."

_DRIFT = 1.15  # Between earlier steps and later ones
_UNSTEADY = 2  # Between the processes of one version
_STALL_FACTOR, _STALL_MS = 10, 300  # Observing a step can take a tenth of a second.
_UNTIMED_SECONDS = 3
_GRAPH_HELPER = "cuda_graph: "  # It says why a step is not replayed.


def of_whole_runs(settings: Settings) -> Iterator[str]:
    if settings.step_on != "none":
        yield "Neither version has a loop with a torch optimizer, loader or module, so whole runs were timed."
        if settings.max_slowdown is not None:
            yield "A gate needs steps, since a program may have exited early. To judge whole runs, use --step-on none."


def of_lengths(pair: list[Measured]) -> Iterator[str]:
    shorter, longer = sorted(pair, key=lambda each: each.last_step)
    if shorter.has_ended and shorter.last_step < longer.last_step:
        yield (
            f"The {shorter.side} version ends after {shorter.last_step} steps and the other takes more, so a step may "
            "not be the same work in both. --step-on none times whole runs."
        )


def of_version(
    side: str, runs: list[Measured], times: list[list[float]], steps: range, period: int, first: Measured | None
) -> Iterator[str]:
    """`times` has those of `steps` in each of the runs."""
    if any(step in steps for run in runs for step in run.compiled):
        yield f"The {side} version compiled or captured a graph in the timed steps, and that time is included."
    means = [statistics.fmean(each) for each in times]
    if max(means) > _UNSTEADY * min(means):
        yield (
            f"The {side} version's step took {ms(min(means))} in one process and {ms(max(means))} in another. If other "
            "programs were using the GPU or the cores, the speedup may be far off. Time it again on a free machine."
        )
    half = len(steps) // period // 2 * period
    # A busy machine makes steps slower, but seldom in each of several processes.
    if half > 1 and len(times) > 1:
        drifts = [sum(each[:half]) / sum(each[-half:]) for each in times]
        if min(drifts) > _DRIFT or max(drifts) < 1 / _DRIFT:
            yield (
                f"The {side} version's steps were still getting {'faster' if drifts[0] > 1 else 'slower'}, so a long "
                "run may give another figure. --steps times more of them."
            )
    if first is None:
        return
    said = (text for record in first.records.values() for _, _, text in record.events["printed"])
    # A progress bar may have begun the line.
    for text in dict.fromkeys(each.partition(_GRAPH_HELPER)[2] for each in said if _GRAPH_HELPER in each):
        yield f"In the {side} version, {text.rstrip('.')}."
    later = range(steps.stop, first.last_step + 1)
    untimed = dict(zip(later, first.times(later), strict=False))
    usual = max(_STALL_FACTOR * statistics.median(times[0]), 2 * max(times[0]), _STALL_MS)
    if (longest := max(untimed, key=untimed.__getitem__, default=None)) and untimed[longest] > usual:
        yield (
            f"Step {longest} of the {side} version took {ms(untimed[longest])} in its first run, and is not among "
            "those timed. If such stalls recur, --steps can take them in."
        )
    if first.after_last_step_s > max(_UNTIMED_SECONDS, sum(first.times(range(first.last_step + 1))) / 1000):
        yield f"The {side} version ran for {first.after_last_step_s:.0f} s after its last step. That is not compared."
