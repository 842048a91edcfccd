"""A verdict in sentences."""

import math

import numpy as np

from syncscope.findings.bench import Compared, Difference, Envelope, Sameness
from syncscope.findings.units import counted
from syncscope.timing.agreement.evidence import Check
from syncscope.timing.agreement.record import Record
from syncscope.timing.agreement.variation import Variation

_EXPLAINS = {"reruns": "a rerun", "rounding": "rounding", "seeds": "another seed"}
_PRECISIONS = ((2.0**-7, "bfloat16"), (2.0**-10, "float16 or TF32"), (0, "float32"))


def of_difference(first: Difference, check: Check, envelope: Envelope) -> str:
    when = "At the start" if first.step == 0 else f"{'By' if check.group == 'saved files' else 'At'} step {first.step}"
    where = "" if first.rank is None else f" on rank {first.rank}"
    sentence = f"{when}{where}, {first.what}: {first.before} before, {first.after} after."
    if check.status == "no envelope":
        return f"{sentence} The time ran out before more runs could show whether that is usual. Raise --budget."
    if math.isfinite(check.distance) and check.allowed and check.group not in ("printed numbers", "saved files"):
        explained = f"{_EXPLAINS[envelope]} explains {_share(check.allowed)}"
        return f"{sentence} That is {_share(check.distance)} apart, and {explained}."
    return sentence


def of_agreement(status: Sameness, envelope: Envelope, compared: list[Compared], variation: Variation | None) -> str:
    extent = f"up to step {_last_step(compared)}"
    if status == "identical":
        return f"All that was compared is identical, {extent}."
    if envelope == "seeds":
        return (
            "The second version draws other random numbers. It agrees as closely as runs of the first with other "
            f"seeds do, {extent}. A change smaller than a seed's would not show."
        )
    if status == "within-variation":
        return f"The versions agree as closely as two runs of the first do, {extent}."
    precision = next(name for size, name in _PRECISIONS if (variation.size if variation else 0) >= size)
    return (
        f"The versions drift apart no further than rounding in {precision} makes the first drift from itself, {extent}."
    )


def coverage(record: Record, compared: list[Compared], ranks: int) -> tuple[list[str], list[str]]:
    """What the runs reached, and what they never did."""
    names = {each.name: each for each in compared}
    observed = len(record.values_of("observed"))
    covered = [counted(_last_step(compared), "step") + (f" on each of {ranks} ranks" if ranks > 1 else "")]
    not_seen: list[str] = []

    def tell(was_seen: object, seen: str, unseen: str = "") -> None:
        (covered if was_seen else not_seen).append(seen if was_seen else unseen or seen)

    if timed := max(record.last_step - observed, 0):
        not_seen.append(f"the batches and losses of the {timed} timed steps")
    if record.events["pass"]:
        shortened = " (of a shortened loader)" if record.events["shortened"] else ""
        tell(record.has_ended_an_epoch, f"the end of an epoch{shortened}", "the end of an epoch")
    if record.updates:
        tell("evaluation outputs" in names, "evaluation")
    tell("printed numbers" in names, "printed numbers")
    tell("saved files" in names, "saved files")
    if schedules := names.get("rate schedules"):
        covered.append(f"the rate schedule up to its step {schedules.steps}")
    tell(record.has_ended and not record.events["failed"], "the end of the run")
    return covered, not_seen


def _last_step(compared: list[Compared]) -> int:
    return max(each.steps for each in compared if each.name not in ("rate schedules", "length of the run"))


def _share(value: float) -> str:
    return np.format_float_positional(value * 100, precision=2, fractional=False, trim="-") + "%"
