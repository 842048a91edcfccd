import inspect

import pytest

import syncscope


@pytest.fixture(scope="module")
def report(traces):
    return syncscope.analyze(traces / "two_sites/before.stack.pt.trace.json.gz")


def test_the_public_surface_is_what_was_promised():
    assert syncscope.__all__ == [
        "Report",
        "SyncscopeError",
        "__version__",
        "analyze",
        "bench",
        "capture",
        "check",
        "diff",
        "report_handler",
    ]
    assert list(inspect.signature(syncscope.analyze).parameters) == ["path", "workers", "scheduler"]
    members = {name for name in vars(syncscope.Report) if not name.startswith("_")}
    assert members == {
        "schema_version",
        "traces",
        "job",
        "other_jobs",
        "on_ranks",
        "warnings",
        "findings",
        "syncs",
        "events",
        "to_networkx",
        "what_if",
        "critical_path",
        "breakdown",
        "render",
    }


def test_the_tables_join_up(report):
    events, syncs, findings = report.events, report.syncs, report.findings
    assert syncs.groupby("op").size().to_dict() == {"aten::item": 3, "aten::nonzero": 3}
    assert set(events.name[syncs.event]) == {"cudaMemcpyAsync"}
    assert set(events.kind[syncs.waited_for]) == {"copy"}
    totals = findings.set_index("id").blocked_ms[syncs.finding.unique()]
    assert syncs.groupby("finding").blocked_ms.sum().to_dict() == pytest.approx(totals.to_dict())
    assert set(findings[findings.category == "host-sync"].function) == {"step"}
    assert str(events.start_ns.dtype) == "int64"


def test_graph_nodes_are_rows_of_the_events_table(report):
    graph, events = report.to_networkx(), report.events
    assert all(events.name[node] == name for node, name in graph.nodes(data="name"))
    assert set(report.to_networkx(report.traces[0].findings[0].id)) < set(graph)


def test_one_rank_of_a_job(traces):
    job = syncscope.analyze(traces / "ddp_straggler")
    assert [trace.rank for trace in job[2].traces] == [2]
    assert job[2].what_if(host={"*": 0.5}).speedup > 1.2
    with pytest.raises(syncscope.SyncscopeError, match="ask about one rank"):
        job.what_if(host={"*": 0.5})


def test_a_notebook_shows_the_page(report):
    assert report._repr_html_().startswith("<iframe sandbox=")
    assert repr(report) == report.render()


def test_bad_input_raises_with_the_files_name(tmp_path):
    with pytest.raises(syncscope.SyncscopeError, match=r"absent\.json"):
        syncscope.analyze(tmp_path / "absent.json")
