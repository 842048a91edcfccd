"""The dependency graph in formats that graph tools open."""

import networkx as nx

from syncscope.findings.units import ms
from syncscope.render.plain import printable, shortened

_GPU_KINDS = ("kernel", "copy", "memset")


def render_graphml(graph: "nx.MultiDiGraph[int]") -> str:
    """XML cannot hold control characters, so they are spelled out."""
    for _, node in graph.nodes(data=True):
        node.update(name=printable(node["name"]), lane=printable(node["lane"]))
    return "\n".join(['<?xml version="1.0" encoding="utf-8"?>', *nx.generate_graphml(graph), ""])


def render_dot(graph: "nx.MultiDiGraph[int]") -> str:
    """GPU work is in filled boxes, and inferred edges are dashed."""
    lines = ["digraph syncscope {", "  node [shape=box];"]
    for event, node in graph.nodes(data=True):
        name = printable(shortened(node["name"])).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")
        filled = ", style=filled" if node["kind"] in _GPU_KINDS else ""
        lines.append(f'  {event} [label="{name}\\n{ms(node["duration_ns"] / 1e6)}"{filled}];')
    for source, target, edge in graph.edges(data=True):
        lines.append(f'  {source} -> {target} [label="{edge["type"]}"{"" if edge["exact"] else ", style=dashed"}];')
    return "\n".join([*lines, "}", ""])
