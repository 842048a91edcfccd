"""A study as pandas tables and as a networkx graph. Importing this costs half a second, so commands avoid it."""

from collections.abc import Sequence

import networkx as nx
import numpy as np
import pandas as pd
from msgspec import Struct
from msgspec.structs import astuple

from syncscope.analysis.graph_rows import KINDS, GraphRows
from syncscope.analysis.study import Study
from syncscope.diagnosis.rule import finding_of_syncs
from syncscope.errors import SyncscopeError
from syncscope.findings.breakdown import KernelClass, Part, Product
from syncscope.findings.report import Finding, TraceReport, ranked
from syncscope.graph.arrays import pick
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import NS_PER_MS

_FINDING_FIELDS = (
    "id", "rule", "category", "title", "op", "module", "count", "count_per_step", "blocked_ms", "predicted_speedup",
    "harmless", "cause", "fix",
)  # fmt: skip
_BREAKDOWNS: dict[str, tuple[str, type[Struct]]] = {
    "phase": ("phases", Part),
    "module": ("modules", Part),
    "function": ("functions", Part),
    "kernel-class": ("kernel_classes", KernelClass),
    "product": ("products", Product),
}
_LATER_FIELDS = ("number", "fix_owner", "gives_up", "library", "confidence")


def events_table(study: Study) -> pd.DataFrame:
    trace, graph = study.trace, study.graph
    launched_by = np.full(len(trace), -1)
    launched_by[graph.work.event] = graph.work.call
    began = np.where(launched_by >= 0, trace.start[launched_by], trace.start)
    columns = {
        "kind": pd.Categorical(KINDS, categories=KINDS)[trace.kind],
        "name": pd.Categorical(trace.names)[trace.name],
        "lane": pd.Categorical([*(lane.label for lane in trace.lanes), None])[trace.lane],
        "start_ns": trace.start,
        "duration_ns": trace.end - trace.start,
        "step": graph.steps.at(began),
        "parent": graph.nesting.parent,
        "launched_by": launched_by,
        "bytes": trace.nbytes,
    }
    return pd.DataFrame(columns).rename_axis("event")


def syncs_table(study: Study) -> pd.DataFrame:
    trace, graph, syncs = study.trace, study.graph, study.graph.syncs
    owner, ids = finding_of_syncs(graph, study.diagnoses)
    names = np.array([*trace.names, None], dtype=object)
    columns = {
        "event": syncs.call,
        "finding": np.array(ids, dtype=object)[owner],
        "kind": np.array([kind.name.lower().replace("_", "-") for kind in SyncKind])[syncs.kind],
        "api": names[trace.name[syncs.last_call]],
        "op": names[pick(trace.name, graph.nesting.outer_op[syncs.call])],
        "step": graph.steps.at(syncs.start),
        "start_ns": syncs.start,
        "blocked_ms": (syncs.end - syncs.start) / NS_PER_MS,
        "waited_for": pick(graph.work.event, syncs.awaited),
        "exact": syncs.exact,
    }
    return pd.DataFrame(columns)[syncs.counted].reset_index(drop=True)


def findings_table(findings: Sequence[Finding]) -> pd.DataFrame:
    place = ("file", "line", "function")
    rows = [
        [*(getattr(each, name) for name in _FINDING_FIELDS), *(getattr(each.location, name, None) for name in place)]
        + [getattr(each, name) for name in _LATER_FIELDS]
        for each in ranked(findings)
    ]
    return pd.DataFrame(rows, columns=[*_FINDING_FIELDS, *place, *_LATER_FIELDS]).astype(
        {"line": "Int64", "predicted_speedup": float}
    )


def breakdown_table(report: TraceReport, by: str) -> pd.DataFrame:
    if by not in _BREAKDOWNS:
        raise SyncscopeError(f"there is no breakdown by '{by}'; choose from {', '.join(_BREAKDOWNS)}")
    field, kind = _BREAKDOWNS[by]
    return pd.DataFrame([astuple(row) for row in getattr(report, field)], columns=list(kind.__struct_fields__))


def to_networkx(study: Study, finding: str | None) -> "nx.MultiDiGraph[int]":
    rows = GraphRows(study, finding)
    graph: nx.MultiDiGraph[int] = nx.MultiDiGraph()
    for event, name, kind, lane, start, duration in rows.nodes():
        graph.add_node(event, name=name, kind=kind, lane=lane, start_ns=start, duration_ns=duration)
    for source, target, kind, exact in rows.edges():
        graph.add_edge(source, target, type=kind, exact=exact)
    return graph
