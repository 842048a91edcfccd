"""What a rule is, and what it gives."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from enum import Enum, auto
from typing import ClassVar

import numpy as np
from msgspec import Struct, field

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.loader_workers import Supply
from syncscope.diagnosis.syncs.site import Site
from syncscope.findings.report import HOST_SYNC, Bound, FormerName, NamedTime
from syncscope.fixes.recipe import Example, Fix, Recipe
from syncscope.graph import Graph
from syncscope.graph.arrays import NONE
from syncscope.graph.attribution.code_locations import Place
from syncscope.graph.long_run.stalls import Stall
from syncscope.replay.costs import Edit, Remedy
from syncscope.trace import Ints


class Shown(Enum):
    """A rule does not see the replay's results. It says on which of them its diagnosis depends."""

    ALWAYS = auto()
    IF_HOST_LIMITS = auto()  # The GPU would wait for the host even with all that is always shown fixed
    IF_IT_PAYS = auto()


class Advice(Struct, frozen=True):
    cause: str
    fix: Fix
    evidence: Mapping[str, float] = field(default_factory=dict)
    title: str | None = None  # In place of the rule's
    problem: str | None = None  # In place of the rule's
    action: str | None = None  # In place of the rule's
    caveat: str = ""  # A sentence that the verdict must not leave out


class SlowedSteps(Struct, frozen=True):
    """The steps that a finding makes longer than the others, for the charts."""

    cause: str  # A short phrase
    in_trace: Ints
    in_run: tuple[Stall, ...] = ()


class Trial(Struct, frozen=True):
    """An edit that stands for no one fix. Its gain is told in words and as evidence, and is not in the plan."""

    edit: Edit
    evidence: str
    sentence: str  # With the fields `gain` and `once`


class Diagnosis(Struct, frozen=True, kw_only=True):
    rule: "Rule"
    advice: Advice
    events: Ints
    place: Place = field(default_factory=Place)
    lost_ns: int = 0
    op: str | None = None
    remedy: Remedy | None = None
    trial: Trial | None = None
    only: Shown | None = None  # In place of the rule's `shown`
    limits: Bound | None = None  # In place of the rule's `bound`
    names_cause: bool = False  # In place of the rule's, if that is False
    slows: SlowedSteps | None = None
    supply: Supply | None = None  # Only for a data loader
    needs_syncs: Ints = field(default_factory=lambda: NONE)  # These must go before its fix can work
    moves_syncs: Ints = field(default_factory=lambda: NONE)  # Its fix moves or removes these, so none is harmless
    # From the recorder's watch over the run, for what the replay cannot see:
    run_share: float | None = None  # Of the run's time, the most that its fix saves
    run_count_per_step: float | None = None  # Set where the trace lacks it altogether
    # Only for syncs:
    syncs: Ints = field(default_factory=lambda: NONE)
    related_op: str | None = None
    after_op: str | None = None
    waited_for: tuple[NamedTime, ...] = ()
    library: str | None = None
    formerly: FormerName | None = None
    # By id, the diagnoses of the syncs that a trace rule's diagnosis took over, by naming them in its `syncs`
    symptoms: Mapping[str, "Diagnosis"] = field(default_factory=dict)

    @property
    def shown(self) -> Shown:
        return self.only or self.rule.shown

    @property
    def is_root_cause(self) -> bool:
        return self.names_cause or self.rule.names_cause

    @property
    def bound(self) -> Bound | None:
        return self.limits or self.rule.bound


class Rule:
    """The docstring of a rule, with the examples of its recipes, is its `explain` page."""

    name: ClassVar[str]
    title: ClassVar[str]
    category: ClassVar[str]
    recipes: ClassVar[tuple[Recipe, ...]]
    shown: ClassVar[Shown] = Shown.ALWAYS

    # Where this rule has the main finding of a step that `bound` limits, the verdict is "{problem}: {action}".
    bound: ClassVar[Bound | None] = None
    problem: ClassVar[str | None] = None  # None for the bound's own words
    action: ClassVar[str | None] = None
    leads: ClassVar[bool] = False  # It is the main finding even where the replay cannot price it
    # It names one thing, such as a switch, that explains other findings. If that pays, it is the headline at any bound.
    names_cause: ClassVar[bool] = False
    is_ceiling: ClassVar[bool] = False  # Its gain is the most that one can expect
    comes_last: ClassVar[bool] = False  # It is hard, or changes the numbers, so the plan tries all else first

    @property
    def why(self) -> str:
        return inspect.cleandoc(type(self).__doc__ or "")

    @property
    def examples(self) -> list[Example]:
        found = [recipe.example for recipe in self.recipes if recipe.example]
        return [each for at, each in enumerate(found) if each not in found[:at]]

    @property
    def before(self) -> str:
        return self.examples[0].before

    @property
    def after(self) -> str:
        return self.examples[0].fixed


class SyncRule(Rule, ABC):
    """Explains some sites. Each site goes to the first rule that matches it."""

    category = HOST_SYNC
    bound = "sync"
    drops_copy: ClassVar[bool] = False  # The fix removes the copy, and does not only make it asynchronous
    fits_libraries: ClassVar[bool] = False  # Its fix holds wherever the call is made

    @abstractmethod
    def matches(self, site: Site) -> bool: ...

    @abstractmethod
    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice: ...

    def identity(self, site: Site) -> Hashable:
        """Sites with the same identity are one finding."""
        place = site.place
        frames = [(each.file, each.function, each.line) for each in (place.location, place.library_frame) if each]
        return site.op or site.api, place.scopes, tuple(frames), place.backward_of, site.in_background

    def remedy(self, context: Context, syncs: Ints) -> Remedy:
        return Remedy(syncs=syncs, drops_copy=self.drops_copy)


class TraceRule(Rule, ABC):
    """Looks at the whole trace."""

    needs_gpu_work: ClassVar[bool] = True

    @abstractmethod
    def check(self, context: Context) -> Iterator[Diagnosis]: ...


def finding_of_syncs(graph: Graph, diagnoses: Mapping[str, Diagnosis]) -> tuple[Ints, list[str | None]]:
    """For each sync, an index into the list of finding ids. It is -1 for no finding, which the list ends with."""
    owner = np.full(len(graph.syncs), -1)
    for number, diagnosis in enumerate(diagnoses.values()):
        owner[diagnosis.syncs] = number
    return owner, [*diagnoses, None]
