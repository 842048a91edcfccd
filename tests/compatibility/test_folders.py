"""A server's data folder and a watched folder, as the release left them."""

import json
import shutil

from click.testing import CliRunner
from web.conftest import Server

from syncscope.cli import main


def test_a_server_lists_reports_and_returns_all_that_was_uploaded(unpack, traces):
    folder = unpack("server")
    failed, job, single = listed_then = json.loads((folder / "listing.json").read_text())["traces"]
    content = (traces / "harmless_item/before.pt.trace.json.gz").read_bytes()
    server = Server(folder)
    try:
        waiting, *listed = server.listed().values()
        assert [{key: now[key] for key in then} for now, then in zip(listed, listed_then, strict=True)] == listed_then
        for upload in (single, waiting):
            assert server.report(upload["id"]).json()["traces"][0]["host_syncs"] == 5
            assert server.call("GET", f"/api/traces/{upload['id']}/download").content == content
        assert [each["rank"] for each in server.report(job["id"]).json()["traces"]] == [0, 1]
        assert server.report(failed["id"]).status_code == 422
        assert server.call("GET", "/internal/uploads").status_code == 200
        assert server.call("DELETE", f"/api/traces/{single['id']}").status_code == 204
        assert set(server.listed()) == {waiting["id"], job["id"], failed["id"]}
    finally:
        server.stop()


def test_watch_redoes_nothing_and_adds_to_the_index(unpack, traces):
    logs = unpack("watched")
    index, report = (
        logs / "syncscope-reports" / name for name in ("index.json", "run/worker.1.pt.trace.json.gz.report.json")
    )
    entries, reported = json.loads(index.read_text())["traces"], report.read_bytes()
    shutil.copy2(traces / "harmless_item/after.pt.trace.json.gz", logs / "run/worker.3.pt.trace.json.gz")

    result = CliRunner().invoke(main, ["watch", str(logs), "--once", "--format", "json"], catch_exceptions=False)
    assert [line.split()[1] for line in result.stdout.splitlines()] == ["run/worker.3.pt.trace.json.gz:"]
    added, *kept = json.loads(index.read_text())["traces"]
    assert added["state"] == "reported"
    assert [{key: now[key] for key in then} for now, then in zip(kept, entries, strict=True)] == entries
    assert report.read_bytes() == reported
