"""Findings that only all ranks together can show."""

from collections.abc import Mapping
from dataclasses import dataclass

from syncscope.analysis.prediction import rounded
from syncscope.diagnosis.finding_ids import Signature
from syncscope.diagnosis.rule import Rule
from syncscope.findings.report import WORTHWHILE, Bound, Finding
from syncscope.fixes.recipe import Fix
from syncscope.replay.model import Gain


@dataclass(frozen=True, kw_only=True)
class JobFinding:
    rule: Rule
    headline: str  # "problem: action", for the verdict
    cause: str
    fix: Fix
    ranks: list[int]
    steps: int
    lost_ms: float  # In a step
    evidence: Mapping[str, float]
    bound: Bound
    own_bound: Bound  # What limits the ranks that it names

    @property
    def id(self) -> str:
        return Signature(self.rule.name).stem

    def is_harmless(self, gain: Gain | None) -> bool:
        return gain is not None and gain.speedup < WORTHWHILE and not self.rule.leads

    def finding(self, number: int, gain: Gain | None) -> Finding:
        speedup, span = rounded(gain) if gain else (None, None)
        return Finding(
            id=self.id,
            rule=self.rule.name,
            category=self.rule.category,
            title=self.rule.title,
            cause=self.cause,
            fix=self.fix.sentence,
            count=self.steps,
            count_per_step=1,
            steps_seen=self.steps,
            blocked_ms=round(self.lost_ms * self.steps, 6),
            predicted_speedup=speedup,
            speedup_range=span,
            harmless=self.is_harmless(gain),
            evidence={name: round(value, 4) for name, value in self.evidence.items()},
            ranks=self.ranks,
            number=number,
            fix_kind=self.fix.kind,
            fix_parameters=dict(self.fix.parameters),
            gives_up=self.fix.recipe.gives_up,
            is_ceiling=self.rule.is_ceiling,
        )
