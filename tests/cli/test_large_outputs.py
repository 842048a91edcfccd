"""Outputs that would grow out of bounds."""

from contextlib import ExitStack

import networkx as nx
from built import Program
from click.testing import CliRunner

import syncscope
from syncscope.cli import main
from syncscope.diagnosis.syncs import deep_stacks


def test_streamed_graphml_is_the_graph_of_the_api(traces, tmp_path, monkeypatch):
    monkeypatch.setattr("syncscope.analysis.graph_rows._CHUNK", 100)
    trace, output = traces / "side_stream/before.stack.pt.trace.json.gz", tmp_path / "whole.graphml"
    assert CliRunner().invoke(main, ["export", str(trace), "-o", str(output)]).exit_code == 0
    read, built = nx.read_graphml(output, node_type=int, force_multigraph=True), syncscope.analyze(trace).to_networkx()
    assert len(built) > 500
    assert dict(read.nodes(data=True)) == dict(built.nodes(data=True))
    assert list(read.edges(data=True)) == list(built.edges(data=True))


def stacks_of_recursion(depth, syncs_from, folder):
    program = Program()
    for _ in program.steps(2):
        with ExitStack() as frames:
            for level in range(depth):
                frames.enter_context(program.frame(f"tree.py({level + 1}): level{level}"))
                if level >= syncs_from:
                    program.kernel(0.1)
                    program.item()
    findings = [each for each in program.study(folder).report.findings if each.category == "host-sync"]
    return {each.location.line: [frame.function for frame in each.stack] for each in findings}


def test_a_few_deep_stacks_stay_whole(tmp_path):
    assert [len(stack) for stack in stacks_of_recursion(600, 599, tmp_path).values()] == [600]


def test_of_many_deep_stacks_only_the_middle_is_left_out(tmp_path, monkeypatch):
    monkeypatch.setattr(deep_stacks, "_MOST_DEEP_FRAMES", 1000)
    stacks = stacks_of_recursion(210, 198, tmp_path)
    names = [f"level{level}" for level in range(210)]
    assert stacks[200] == names[:200]
    assert stacks[210] == [*names[:8], "<186 frames left out>", *names[-16:]]
