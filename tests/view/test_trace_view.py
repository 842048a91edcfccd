"""The data behind the timeline, and the export for Perfetto."""

import gzip
import json
from collections import defaultdict

import numpy as np
import pytest

from syncscope.analysis.study import study_file
from syncscope.errors import FileError
from syncscope.findings.report import ranked
from syncscope.graph.spans import Spans
from syncscope.view.detail import Slices, choose_grain, join
from syncscope.view.perfetto import write_perfetto
from syncscope.view.trace_view import TraceView

NOWHERE = Spans.between(0, 0)


@pytest.fixture(scope="module")
def study(traces):
    return study_file(traces / "two_sites" / "before.stack.pt.trace.json.gz")


def layers(timeline, *styles):
    found = [layer for group in timeline["groups"] for line in group["lines"] for layer in line["layers"]]
    return [layer for layer in found if not styles or layer["style"] in styles]


def assert_nested(events):
    """Perfetto drops a slice that overlaps another on its track without lying inside it."""
    by_track = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            start = round(event["ts"] * 1000)
            by_track[event["pid"], event["tid"]].append((start, start + round(event["dur"] * 1000)))
    for spans in by_track.values():
        open_until = []
        for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
            open_until = [until for until in open_until if until > start]
            assert end <= min(open_until, default=end)
            open_until.append(end)


def total_ms(chosen):
    return sum(sum(layer.get("busy", layer["durations"])) for layer in chosen) / 1e6


def test_short_slices_join_but_long_ones_and_long_gaps_stay():
    start = np.array([0, 10, 20, 30, 500, 900, 910])
    slices = Slices("kernel", start, start + np.array([5, 5, 5, 200, 5, 5, 5]), np.arange(7))
    blocks = join(slices, 100, NOWHERE)
    assert blocks.start.tolist() == [0, 30, 500, 900]
    assert blocks.end.tolist() == [25, 230, 505, 915]
    assert blocks.count.tolist() == [3, 1, 1, 2]
    assert blocks.busy.tolist() == [15, 200, 5, 10]
    assert join(slices, 100, Spans.between(890, 1000)).count.tolist() == [3, 1, 1, 1, 1]


def test_the_grain_is_the_finest_that_fits():
    start = np.arange(1000) * 1000
    slices = Slices("kernel", start, start + 500, np.zeros(1000, dtype=int))
    assert [choose_grain([slices], budget, NOWHERE) for budget in (1000, 500, 499)] == [0, 2000, 4000]


@pytest.mark.parametrize("budget", [100_000, 400])
def test_the_timeline_agrees_with_the_report_at_any_detail(study, budget):
    timeline, report = TraceView(study, budget).recorded()["timeline"], study.report
    assert sum(len(layer["durations"]) for layer in layers(timeline)) <= budget
    assert (timeline["grain"] > 0) == (budget == 400)
    assert total_ms(layers(timeline, "kernel", "copy")) == pytest.approx(report.gpu_busy_ms, rel=1e-3)
    for finding in ranked(report.findings)[:2]:
        waits, gaps = (
            [layer for layer in layers(timeline, style) if layer["finding"] == finding.id]
            for style in ("wait", "idle-sync")
        )
        assert sum(len(layer["durations"]) for layer in waits) == finding.count
        charged = [share.ms for step in report.step_details for share in step.idle if share.finding == finding.id]
        assert total_ms(gaps) == pytest.approx(sum(charged), rel=1e-3)


def test_a_findings_window_holds_one_of_its_waits(study):
    view = TraceView(study).recorded()
    for layer in layers(view["timeline"], "wait"):
        window, start = view["findings"][layer["finding"]]["window"], np.cumsum(layer["start_steps"])
        assert ((start >= window["start"]) & (start + layer["durations"] <= window["end"])).any()


def test_the_graph_shows_the_kernel_that_the_host_really_waited_for(study):
    graph = TraceView(study).recorded()["findings"][ranked(study.report.findings)[0].id]["graph"]
    nodes = graph["nodes"]
    (wait,) = [edge for edge in graph["edges"] if edge["style"] == "wait"]
    assert nodes[wait["target"]]["name"] == "cudaStreamSynchronize"
    assert any("gemm" in node["name"] for node in nodes)
    assert len({(node["lane"], node["column"]) for node in nodes}) == len(nodes)


def test_the_export_marks_findings_and_the_critical_path_on_tracks_that_nest(study, tmp_path):
    write_perfetto(study, tmp_path / "plain.json")
    write_perfetto(study, tmp_path / "packed.json.gz")
    content = (tmp_path / "plain.json").read_bytes()
    assert gzip.decompress((tmp_path / "packed.json.gz").read_bytes()) == content
    events = json.loads(content)["traceEvents"]
    by_category = defaultdict(list)
    for event in events:
        by_category[event.get("cat")].append(event)

    first = ranked(study.report.findings)[0]
    marks = [event["args"] for event in by_category["finding"] if event["args"]["id"] == first.id]
    assert [mark["fix"] for mark in marks] == [first.fix] * first.count
    assert {event["name"].partition(":")[0] for event in by_category["critical_path"]} == {"Host", "GPU"}
    steps_ms = sum(step.duration_ms for step in study.report.step_details)
    assert sum(event["dur"] for event in by_category["critical_path"]) / 1000 == pytest.approx(steps_ms, rel=0.02)
    assert len(by_category["launch"]) == 2 * len(study.graph.work.linked)
    assert_nested(events)


def test_the_export_gives_kernels_that_overlap_a_row_of_their_own(traces, tmp_path):
    study = study_file(next((traces.parent / "benchmarks/pairs/recordings/conv_training").glob("before*")))
    write_perfetto(study, tmp_path / "export.json")
    events = json.loads((tmp_path / "export.json").read_bytes())["traceEvents"]
    assert_nested(events)
    assert any(event["ph"] == "M" and event["args"]["name"].endswith("overlapping") for event in events)
    durations = [round(1000 * event["dur"]) for event in events if event.get("cat") in ("kernel", "copy", "memset")]
    assert sorted(durations) == sorted(study.graph.work.end - study.graph.work.start)


def test_an_export_that_cannot_be_written_names_the_file(study, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileError, match=r"out\.json: cannot write"):
        write_perfetto(study, tmp_path / "file" / "out.json")


def test_every_kind_of_recording_can_be_drawn(traces):
    paths = [*traces.glob("profiler_modes/*.gz"), *traces.glob("jax_loop/*.gz"), *traces.glob("preload_thread/*.gz")]
    for path in paths:
        view = TraceView(study_file(path)).recorded()
        timelines = [view["timeline"], *filter(None, (each.get("timeline") for each in view["predictions"]))]
        for layer in (layer for timeline in timelines for layer in layers(timeline)):
            assert min(layer["start_steps"][1:] + layer["durations"]) >= 0, path
        assert layers(view["timeline"]), path
