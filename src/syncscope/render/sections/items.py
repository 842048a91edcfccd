"""The words and figures of a report's items and of its plan."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from syncscope.findings.job import Job
from syncscope.findings.report import HOST_SYNC, WORTHWHILE, Finding, Item, PlanStep, TraceReport, frame_of, rate_of
from syncscope.findings.units import counted, ms
from syncscope.render.plain import shortened, speedup_text
from syncscope.render.sections.section import Section

_NOTABLE = 0.03  # A difference between the gain in a step and over the run
_MOST_LISTED = 12
_BLOCKING = (HOST_SYNC, "launch-queue", "input-pipeline")


def pays(speedup: float | None) -> bool:
    return speedup is not None and speedup >= WORTHWHILE


class Speedup(NamedTuple):
    factor: float
    is_ceiling: bool = False  # It is the most that the fix can give.

    def __str__(self) -> str:
        return "up to " * (self.is_ceiling and round(self.factor, 2) > 1) + speedup_text(self.factor)


class Stage(NamedTuple):
    """A step of the plan. Its figures include the stages before it."""

    findings: list[str]
    numbers: list[int]
    step_ms: float
    speedup: Speedup
    note: str
    limit: str


class Items:
    def __init__(self, part: TraceReport | Job) -> None:
        self._plan: Sequence[PlanStep] = getattr(part, "plan", ())
        self._by_id = {finding.id: finding for finding in part.findings}

    def members(self, item: Item) -> list[Finding]:
        return [self._by_id[key] for key in item.findings]

    def is_harmless(self, item: Item) -> bool:
        return all(each.harmless for each in self.members(item))

    def is_needless(self, item: Item) -> bool:
        return self.is_harmless(item) and self.members(item)[0].fix_owner in ("user", "setting")

    def fix(self, item: Item) -> str:
        return "Not needed now. If that changes: " * self.is_needless(item) + self.members(item)[0].fix

    def speedup(self, findings: Iterable[str], factor: float) -> Speedup:
        return Speedup(factor, any(self._by_id[key].is_ceiling for key in findings))

    def own_speedup(self, item: Item) -> Speedup | None:
        """Where the replay has none, the whole run says what the fix can save at most."""
        if item.predicted_speedup:
            return self.speedup(item.findings, item.predicted_speedup)
        return Speedup(item.run_speedup, is_ceiling=True) if item.run_speedup else None

    def gain(self, item: Item) -> str:
        alone, over_run = self.own_speedup(item), item.run_speedup
        if self.is_harmless(item):
            return f"harmless: {alone} if fixed" if item.predicted_speedup else "harmless"
        if alone is None or not item.predicted_speedup:
            return f"{alone} over the whole run" if alone else ""
        differs = over_run and abs(over_run / alone.factor - 1) >= _NOTABLE
        return self._gain_in_step(item, alone) + (
            f"; {self.speedup(item.findings, over_run)} over the whole run" if over_run and differs else ""
        )

    def _gain_in_step(self, item: Item, alone: Speedup) -> str:
        stage = next((stage for stage in self.stages if item.number in stage.numbers), None)
        is_later = stage is not None and stage is not self.stages[0]
        if stage and (partners := [number for number in stage.numbers if number != item.number]):
            return (
                f"{alone} alone, {stage.speedup} with {listed(partners)}" + " and the plan's earlier fixes" * is_later
            )
        low, high = item.speedup_range or (alone.factor,) * 2
        later = ", more after other fixes" * (is_later and not pays(alone.factor))
        return f"{alone} if fixed ({low:.2f} to {high:.2f}){later}"

    @cached_property
    def stages(self) -> list[Stage]:
        stages: list[Stage] = []
        fixed: list[str] = []
        for step in self._plan:
            fixed += step.findings
            numbers = sorted({self._by_id[key].number for key in step.findings})
            gained = step.cumulative_speedup / (stages[-1].speedup.factor if stages else 1)
            together, alone = speedup_text(gained), speedup_text(step.best_alone_speedup)
            note = f"Together they give {together}, and the best one alone {alone}."
            speedup = self.speedup(fixed, step.cumulative_speedup)
            note *= len(numbers) > 1 and together != alone
            stages.append(Stage(step.findings, numbers, step.step_ms, speedup, note, step.limit or ""))
        return stages

    @property
    def plan(self) -> Section | None:
        """A plan of one item says no more than the item does, unless it meets a limit."""
        meets_limit = any(stage.limit for stage in self.stages)
        if sum(len(stage.numbers) for stage in self.stages) < 2 and not meets_limit:
            return None
        return Section(
            title="Fix plan",
            hint="Each row includes the fixes above it. Times are without the profiler.",
            columns=["", "Step", "Speedup", ""],
            rows=[
                (
                    f"Fix {listed(each.numbers)}",
                    ms(each.step_ms),
                    str(each.speedup),
                    f"{each.note} {each.limit}".strip(),
                )
                for each in self.stages
            ],
            text_columns=(0, 3),
        )


def rarity(members: Sequence[Finding]) -> str:
    """Empty unless most steps lack these syncs."""
    rate = sum(map(rate_of, members))
    if not (members[0].rare or 0 < rate < 0.5) or rate >= 1:
        return ""
    return f"once in {1 / rate:,.0f} steps" if rate else "seldom"


def blocking(members: Sequence[Finding]) -> str:
    """How often the host waits, and for how long."""
    first = members[0]
    if first.rare and (seldom := rarity(members)):
        return seldom
    if first.category not in _BLOCKING or not first.count:
        return ""
    recurs, count = first.steps_seen > 1, sum(each.count for each in members)
    times = sum(map(rate_of, members)) if recurs else count
    often = ("once" if times == 1 else counted(times, "time")) + (" a step" if recurs else "")
    operator = f" in {first.op}" if first.op and frame_of(first) else ""
    each = ms(sum(each.blocked_ms for each in members) / count) + ("" if times == 1 else " each")
    waited = f", mostly for {shortened(first.waited_for[0].name, 48)}" if first.waited_for else ""
    return f"{often}{operator}, {each} with the profiler on{waited}"


def listed(numbers: Sequence[int]) -> str:
    shown = [f"#{number}" for number in numbers[:_MOST_LISTED]]
    if len(shown) < len(numbers):
        shown.append(counted(len(numbers) - len(shown), "other"))
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))
