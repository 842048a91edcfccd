"""The dependency graph as rows that are made while they are read, since a large one has millions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from syncscope.analysis.study import Study
from syncscope.graph.structure.edge_kinds import EDGE_TYPES
from syncscope.graph.structure.edges import typed_edges
from syncscope.trace import Ints, Kind

KINDS = [kind.name.lower() for kind in Kind]
_CHUNK = 10_000


class GraphRows:
    """Of the whole graph, or of the part around one finding."""

    def __init__(self, study: Study, finding: str | None) -> None:
        self._trace = study.trace
        self._events: Ints
        self._events, self._edges = (
            study.around(finding) if finding else (np.flatnonzero(study.trace.lane >= 0), typed_edges(study.graph))
        )

    def nodes(self) -> Iterator[tuple[int, str, str, str, int, int]]:
        """Event, name, kind, lane, start and duration."""
        trace = self._trace
        lanes = [*(lane.label for lane in trace.lanes), ""]
        for events in _chunks(self._events):
            columns = (each[events].tolist() for each in (trace.name, trace.kind, trace.lane, trace.start, trace.end))
            for event, name, kind, lane, start, end in zip(events.tolist(), *columns, strict=True):
                yield event, trace.names[name], KINDS[kind], lanes[lane], start, end - start

    def edges(self) -> Iterator[tuple[int, int, str, bool]]:
        """Source, target, type, and whether the trace states it."""
        edges = self._edges
        for columns in zip(*map(_chunks, (edges.source, edges.target, edges.type, edges.exact)), strict=True):
            for source, target, kind, exact in zip(*(each.tolist() for each in columns), strict=True):
                yield source, target, EDGE_TYPES[kind], exact


def _chunks(column: NDArray[Any]) -> Iterator[NDArray[Any]]:
    return (column[at : at + _CHUNK] for at in range(0, len(column), _CHUNK))
