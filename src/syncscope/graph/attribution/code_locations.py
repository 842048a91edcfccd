"""Where in the program a host event is: its stack, scopes, module and operators."""

import re
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

import numpy as np
from msgspec import Struct

from syncscope.findings.report import Frame
from syncscope.graph import Graph
from syncscope.graph.arrays import distinct
from syncscope.graph.attribution.libraries import is_library
from syncscope.trace import Ints, Kind, Role, SourceFrame

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_NAMESPACED = re.compile(r"(?!(?:torch::)?autograd::|profiler::)\w+::[\w.]+$")
_DIGITS = re.compile(r"\d+")


class Place(Struct, frozen=True):
    """Every tuple is outermost first."""

    stack: tuple[Frame, ...] = ()
    location: Frame | None = None
    library_frame: Frame | None = None
    scopes: tuple[str, ...] = ()
    module: str | None = None
    ops: tuple[str, ...] = ()
    builtin: str | None = None  # The C function that Python called, such as "tolist"
    backward_of: str | None = None
    custom_op: str | None = None  # The outermost operator, if it is not PyTorch's own and runs no Python

    def calls(self, *functions: str) -> bool:
        return self.builtin in functions or any(frame.function in functions for frame in self.stack)

    def in_file(self, name: str) -> bool:
        return any(frame.file.endswith(name) for frame in self.stack)


def place_of_stack(stack: Sequence[SourceFrame]) -> Place:
    """For a stack that the recorder took outside the trace."""
    frames = _exact(stack)
    location = next((frame for frame in reversed(frames) if not is_library(frame.file)), None)
    return Place(frames, location, frames[-1] if frames and frames[-1] is not location else None)


def _exact(stack: Sequence[SourceFrame]) -> tuple[Frame, ...]:
    return tuple(
        Frame(file=each.file, function=each.function, line=each.line, exact=True, source=each.text) for each in stack
    )


class Places:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._trace = graph, graph.trace

    @cached_property
    def labels(self) -> list[str]:
        """Names without what changes from one pass to the next: addresses, and counters such as "iteration 17"."""
        trace, steps = self._trace, self._graph.steps
        labels = [_ADDRESS.sub("", name) for name in trace.names]
        scopes = np.flatnonzero(trace.kind == Kind.ANNOTATION)
        seen = distinct(trace.name[scopes].astype(np.int64) * (len(steps) + 1) + steps.at(trace.start[scopes]) + 1)
        families: dict[str, list[tuple[int, int]]] = {}
        for name, step in (divmod(pair, len(steps) + 1) for pair in seen.tolist()):
            families.setdefault(_DIGITS.sub("N", labels[name]), []).append((name, step))
        for family, members in families.items():
            if len({name for name, _ in members}) == len(members) and len({step for _, step in members}) > 1:
                for name, _ in members:
                    labels[name] = family
        return labels

    def path_hashes(self, events: Ints) -> Ints:
        """Equal for events whose ancestors have the same labels."""
        numbers: dict[str, int] = {}
        label = np.array([numbers.setdefault(each, len(numbers) + 1) for each in self.labels], dtype=np.int64)
        hashes, above = np.zeros(len(events), dtype=np.int64), events.copy()
        while len(climbing := np.flatnonzero(above >= 0)):
            hashes[climbing] = mix(hashes[climbing], label[self._trace.name[above[climbing]]])
            above[climbing] = self._graph.nesting.parent[above[climbing]]
        return hashes

    def at(self, event: int, forward: int = -1, recorded_site: int = -1) -> Place:
        """`forward` is the forward operator, where the event is in backward."""
        trace = self._trace
        own, earlier = self._chain(event), self._chain(forward)
        stack, module = self._frames(own), self._module(earlier if len(earlier) else own)
        if trace.recording and recorded_site >= 0:
            site = trace.recording.sites[recorded_site]
            recorded = _exact(site.stack)
            # For an autograd node the recorder sees only the call of backward(); the forward stack says more.
            if not (self._frames(earlier) and recorded and "autograd" in recorded[-1].file):
                stack, module = recorded, site.module or module
        if all(is_library(frame.file, trace.profiler.keeps_folders) for frame in stack):
            stack = self._frames(earlier) or stack

        users = [frame for frame in stack if not is_library(frame.file, trace.profiler.keeps_folders)]
        beneath = stack[-1] if stack and (not users or stack[-1] is not users[-1]) else None
        if beneath and users and not trace.profiler.runs_eagerly:
            # XLA's innermost frames are wrappers; the function that the user called says more.
            beneath = next(after for frame, after in reversed([*pairwise(stack)]) if frame is users[-1])
        both = np.concatenate([earlier, own])
        is_mark = (trace.role[both] == Role.STEP) | (trace.role[both] == Role.SITE_MARK)
        scopes = [self.labels[name] for name in self._names(both[~is_mark], Kind.ANNOTATION)]
        frames = self._names(own, Kind.FRAME)
        builtin = re.match(r"<built-in (?:method|function) (\w+)", trace.names[frames[-1]]) if frames else None
        nodes = own[trace.role[own] == Role.BACKWARD]
        return Place(
            stack=stack,
            location=users[-1] if users else None,
            library_frame=beneath,
            scopes=tuple(scopes),
            module=module,
            ops=tuple(trace.names[name] for name in self._names(own, Kind.OP)),
            builtin=builtin[1] if builtin else None,
            backward_of=self._backward_of(int(nodes[-1]) if len(nodes) else -1, forward),
            custom_op=self._custom_op(own) if trace.profiler.runs_eagerly else None,
        )

    def _custom_op(self, chain: Ints) -> str | None:
        trace = self._trace
        for at in np.flatnonzero((trace.kind[chain] == Kind.OP) & (trace.role[chain] != Role.BACKWARD)).tolist():
            if _NAMESPACED.match(name := trace.name_of(chain[at])):
                return None if name.startswith("aten::") or self._frames(chain[at:]) else name
        return None

    def _backward_of(self, node: int, forward: int) -> str | None:
        if forward >= 0:
            outer = self._graph.nesting.outer_op[forward]
            return self._trace.name_of(outer if outer >= 0 else forward)
        return self._trace.name_of(node).rpartition(": ")[2] if node >= 0 else None

    def _chain(self, event: int) -> Ints:
        """The event and its ancestors, outermost first; empty for -1."""
        return np.array([event, *self._graph.nesting.ancestors(event)][::-1] if event >= 0 else [], np.int64)

    def _names(self, chain: Ints, kind: Kind) -> list[int]:
        names: list[int] = self._trace.name[chain[self._trace.kind[chain] == kind]].tolist()
        return names

    @cached_property
    def _frame_of_name(self) -> dict[int, Frame]:
        """Stacks share these, or a deep recursion would need millions."""
        exact = self._trace.has_calling_lines
        return {
            name: Frame(file=each.file, function=each.function, line=each.line, exact=exact)
            for name, each in self._trace.frames.items()
        }

    def _frames(self, chain: Ints) -> tuple[Frame, ...]:
        return tuple(filter(None, map(self._frame_of_name.get, self._names(chain, Kind.FRAME))))

    def _module(self, chain: Ints) -> str | None:
        modules = chain[self._trace.role[chain] == Role.MODULE]
        return ".".join(self._trace.name_of(each).rpartition(": ")[2] for each in modules) or None


def mix(hashes: Ints, values: Ints) -> Ints:
    """Overflow wraps, as it should here."""
    mixed: Ints = (hashes ^ (hashes >> 29)) * np.int64(0x2545F4914F6CDD1D) + values + 1
    return mixed
