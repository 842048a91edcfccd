"""The dependency graph, line by line, in formats that graph tools open. networkx's writers hold all of it at once."""

from collections.abc import Iterator
from functools import cache
from html import escape

from syncscope.analysis.graph_rows import GraphRows
from syncscope.findings.units import ms
from syncscope.render.plain import printable, shortened

_GPU_KINDS = ("kernel", "copy", "memset")
_GRAPHML_HEAD = """<?xml version="1.0" encoding="utf-8"?>
<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<key id="d0" for="node" attr.name="name" attr.type="string"/>
<key id="d1" for="node" attr.name="kind" attr.type="string"/>
<key id="d2" for="node" attr.name="lane" attr.type="string"/>
<key id="d3" for="node" attr.name="start_ns" attr.type="long"/>
<key id="d4" for="node" attr.name="duration_ns" attr.type="long"/>
<key id="d5" for="edge" attr.name="type" attr.type="string"/>
<key id="d6" for="edge" attr.name="exact" attr.type="boolean"/>
<graph edgedefault="directed">
"""


def graphml_lines(graph: GraphRows) -> Iterator[str]:
    @cache
    def text(name: str) -> str:
        """XML cannot hold control characters, so they are spelled out."""
        return escape(printable(name), quote=False)

    yield _GRAPHML_HEAD
    for event, name, kind, lane, start, duration in graph.nodes():
        yield (
            f'<node id="{event}"><data key="d0">{text(name)}</data><data key="d1">{kind}</data>'
            f'<data key="d2">{text(lane)}</data><data key="d3">{start}</data><data key="d4">{duration}</data></node>\n'
        )
    for source, target, kind, exact in graph.edges():
        yield (
            f'<edge source="{source}" target="{target}"><data key="d5">{kind}</data>'
            f'<data key="d6">{"true" if exact else "false"}</data></edge>\n'
        )
    yield "</graph>\n</graphml>\n"


def dot_lines(graph: GraphRows) -> Iterator[str]:
    """GPU work is in filled boxes, and inferred edges are dashed."""

    @cache
    def text(name: str) -> str:
        return printable(shortened(name)).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")

    yield "digraph syncscope {\n  node [shape=box];\n"
    for event, name, kind, _, _, duration in graph.nodes():
        filled = ", style=filled" if kind in _GPU_KINDS else ""
        yield f'  {event} [label="{text(name)}\\n{ms(duration / 1e6)}"{filled}];\n'
    for source, target, kind, exact in graph.edges():
        yield f'  {source} -> {target} [label="{kind}"{"" if exact else ", style=dashed"}];\n'
    yield "}\n"
