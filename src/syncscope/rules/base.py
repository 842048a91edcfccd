"""What a rule is, and what it gets to look at."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import ClassVar

import numpy as np

from syncscope.findings.report import HOST_SYNC, Finding
from syncscope.graph import Graph
from syncscope.graph.collectives import Collectives
from syncscope.graph.places import Place, Places
from syncscope.graph.spans import Spans
from syncscope.graph.syncs import SyncKind
from syncscope.replay.costs import Remedy
from syncscope.replay.idle import IdleGaps
from syncscope.replay.model import Replay
from syncscope.trace import NS_PER_MS, Ints, Role


@dataclass(frozen=True)
class Site:
    """One place where the host waits, with the operators around it, nearest first."""

    kind: SyncKind
    framework: str
    place: Place
    api: str
    op: str | None
    direction: Role
    nbytes: int
    previous_ops: tuple[str, ...]
    next_ops: tuple[str, ...]  # Only those that follow at once, in the same step and scope
    in_background: bool
    on_compute_stream: bool
    in_print: bool

    def within(self, *ops: str) -> bool:
        """Whether the wait is inside an operator whose name starts with one of these, without `aten::`."""
        return any(op.removeprefix("aten::").startswith(ops) for op in self.place.ops)

    @property
    def uploads(self) -> bool:
        return self.direction == Role.TO_DEVICE


@dataclass(frozen=True)
class Context:
    graph: Graph
    collectives: Collectives
    places: Places
    idle: IdleGaps
    replay: Replay | None = None  # With the remedies of the findings so far; only rules on host time get one
    host_limits: bool = False  # With those fixed, the GPU would still wait for the host

    def per_step_ms(self, spans: Spans) -> float:
        """Host time, in the steady state."""
        return (spans & self.graph.steady).total / len(self.graph.steps.steady) / NS_PER_MS

    def gpu_per_step_ms(self, spans: Spans) -> float:
        return (spans & self.graph.steady_on_gpu).total / len(self.graph.steps.steady) / NS_PER_MS

    def share(self, spans: Spans) -> float:
        return (spans & self.graph.steady_on_gpu).total / max(self.graph.steady_on_gpu.total, 1)

    def steady(self, events: Ints) -> Ints:
        return events[self.graph.steady.holds(self.graph.trace.start[events])]

    @property
    def each_step(self) -> str:
        return "in all" if self.graph.steps.source == "none" else "a step"


@dataclass(frozen=True)
class Diagnosis:
    """A finding, with what the replay and the view need to know of it."""

    finding: Finding
    events: Ints
    remedy: Remedy | None = None
    syncs: Ints = field(default_factory=lambda: np.zeros(0, dtype=np.int64))


def finding_of_syncs(graph: Graph, diagnoses: Mapping[str, Diagnosis]) -> tuple[Ints, list[str | None]]:
    """For each sync, an index into the list of finding ids. It is -1 for no finding, which the list ends with."""
    owner = np.full(len(graph.syncs), -1)
    for number, diagnosis in enumerate(diagnoses.values()):
        owner[diagnosis.syncs] = number
    return owner, [*diagnoses, None]


@dataclass(frozen=True)
class Advice:
    cause: str
    fix: str
    evidence: Mapping[str, float] = field(default_factory=dict)


class Rule:
    """The docstring of a rule, with its code before and after, is its `explain` page."""

    name: ClassVar[str]
    title: ClassVar[str]
    category: ClassVar[str]
    setup: ClassVar[str] = 'import torch\n\nx = torch.randn(256, 256, device="cuda")'
    before: ClassVar[str]
    after: ClassVar[str]
    before_environment: ClassVar[Mapping[str, str]] = MappingProxyType({})

    @property
    def why(self) -> str:
        return inspect.cleandoc(type(self).__doc__ or "")

    def finding(self, graph: Graph, events: Ints, advice: Advice, place: Place | None = None) -> Finding:
        place = place or Place()
        counts = graph.steps.count(graph.trace.start[events])
        return Finding(
            id="",
            rule=self.name,
            category=self.category,
            title=self.title,
            cause=advice.cause,
            fix=advice.fix,
            module=place.module,
            scopes=list(place.scopes),
            stack=list(place.stack),
            location=place.location,
            library_frame=place.library_frame,
            in_backward=place.backward_of is not None,
            count=len(events),
            count_per_step=round(int(counts.sum()) / len(counts), 6),
            steps_seen=int(np.count_nonzero(counts)),
            evidence={name: round(float(value), 4) for name, value in advice.evidence.items()},
        )


class SyncRule(Rule, ABC):
    """Explains some sites. Each site goes to the first rule that matches it."""

    category = HOST_SYNC
    drops_copy: ClassVar[bool] = False  # The fix removes the copy, and does not only make it asynchronous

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

    @abstractmethod
    def check(self, context: Context) -> Iterator[Diagnosis]: ...
