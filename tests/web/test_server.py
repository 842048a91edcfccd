"""`syncscope serve` as a program sees it."""

import gzip
import io
import json
import random
import shutil
import socket
import sqlite3
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from built import write_job
from read.nsight_export import write_export

TOKEN = "a-token-for-this-test-only"
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")


def refused_start(folder, *flags):
    pytest.importorskip("cheroot")
    command = [sys.executable, "-m", "syncscope", "serve", "--port", "0", "--data-dir", folder, *flags]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    return result.stderr


@pytest.fixture(scope="module")
def bulky(small):
    """About 30 MB of events, in a small upload."""
    trace = json.loads(gzip.decompress(small.read_bytes()))
    filler = '{"ph":"X","cat":"cpu_op","name":"aten::add","pid":1,"tid":1,"ts":%d,"dur":1},'
    events = "".join(filler % (2 * index) for index in range(400_000)) + json.dumps(trace["traceEvents"][0])
    return "bulky.json.gz", gzip.compress(f'{{"traceEvents":[{events}]}}'.encode(), 1)


def test_an_upload_is_reported_listed_downloaded_and_deleted(server, small):
    key = server.upload(small)
    (trace,) = server.report(key).json()["traces"]
    assert (trace["path"], trace["verdict"]["bound"]) == (small.name, "gpu")

    entry = server.listed()[key]
    assert (entry["name"], entry["state"], entry["bytes"]) == (small.name, "done", small.stat().st_size)
    assert server.call("GET", f"/api/traces/{key}/download").content == small.read_bytes()

    assert server.call("DELETE", f"/api/traces/{key}").status_code == 204
    assert server.report(key).status_code == 404
    assert not list(server.data.rglob(key))


def test_several_ranks_and_a_zip_of_them_are_one_job(server, traces):
    ranks = sorted((traces / "ddp_straggler").glob("rank*"))
    loose = server.upload(*ranks)
    packed = server.call("GET", f"/api/traces/{loose}/download").content
    assert zipfile.ZipFile(io.BytesIO(packed)).namelist() == [rank.name for rank in ranks]

    for key in (loose, server.upload(("job.zip", packed))):
        job = server.report(key).json()["job"]
        assert job["straggler_ranks"] == [2]
        late = job["findings"][0]
        replayed = server.settled(f"/internal/traces/{key}/job-what-if/0?fix={late['id']}").json()
        assert replayed["speedup"] == pytest.approx(late["predicted_speedup"])
        assert server.settled(f"/internal/traces/{key}/view/3").json()["timeline"]["groups"]


def test_one_nsight_export_can_be_a_job(server, tmp_path):
    def step(program, rank, _):
        program.host(1 + 20 * (rank == 1))
        program.kernel(10)
        return program.item

    ranks = [json.loads(file.read_text())["traceEvents"] for file in sorted(write_job(tmp_path, 2, step).iterdir())]
    key = server.upload(("run.sqlite.gz", gzip.compress(write_export(tmp_path / "run.sqlite", *ranks).read_bytes())))
    assert server.report(key).json()["job"]["straggler_ranks"] == [1]
    assert server.settled(f"/internal/traces/{key}/view/0").json()["timeline"]["groups"]
    export = server.settled(f"/internal/traces/{key}/perfetto/1")
    assert "run.rank1.perfetto.json.gz" in export.headers["Content-Disposition"]


@pytest.mark.parametrize("content", [b"", b"not a trace", b"PK\x03\x04 broken", b'{"a": 1}'])
def test_a_bad_file_gets_a_message_and_harms_nothing(server, small, content):
    key = server.upload(("bad.json", content))
    response = server.report(key)
    assert response.status_code == 422
    assert response.json()["error"].startswith("bad.json: ")
    assert server.listed()[key]["state"] == "failed"
    assert server.report(server.upload(small)).status_code == 200


def test_a_failed_analysis_can_be_tried_again(server, small):
    key = server.upload(("a.json", b"unreadable for now"))
    assert server.report(key).status_code == 422
    (server.data / "uploads" / key / "a.json").write_bytes(small.read_bytes())
    server.call("POST", f"/internal/traces/{key}/retry")
    assert server.report(key).status_code == 200
    assert server.listed()[key]["state"] == "done"


def test_a_request_without_a_file_is_told_so(server):
    response = server.call("POST", "/api/traces", files={"trace": ("a.json", b"{}")})
    assert (response.status_code, "'file'" in response.json()["error"]) == (400, True)
    assert not list((server.data / "incoming").iterdir())


def test_uploaded_names_are_never_paths(server, small):
    names = ["../../escape.json", "..\\..\\escape.json", "/escape.json", "..", "-", "NUL", "x" * 999, "s3://a/b*"]
    key = server.upload(*[(name, small.read_bytes()) for name in names])
    stored = list((server.data / "uploads" / key).iterdir())
    assert len(stored) == len(names)
    assert {path.parent.name for path in server.data.parent.rglob("*escape*")} == {key}
    assert server.report(key).status_code == 200


def test_a_path_that_a_trace_names_stays_closed(server, traces, tmp_path):
    private = tmp_path / "private.py"
    private.write_text("words_that_must_stay_private = 1\n" * 2000)
    trace = json.loads(gzip.decompress((traces / "two_sites" / "before.stack.pt.trace.json.gz").read_bytes()))
    for event in trace["traceEvents"]:
        if event.get("cat") == "python_function" and ".py(" in event["name"]:
            event["name"] = f"{private}({event['name'].partition('.py(')[2]}"
    key = server.upload(("a.json", json.dumps(trace).encode()))
    text = server.report(key).text
    assert private.name in text
    assert "must_stay_private" not in text


def test_twenty_uploads_at_once_and_a_kill_lose_nothing(start_server, small, bulky, eventually):
    first = start_server("--workers", "1")
    with ThreadPoolExecutor(20) as pool:
        keys = list(pool.map(lambda number: first.upload((f"trace{number}.gz", small.read_bytes())), range(20)))
    last = first.upload(bulky)
    eventually(lambda: first.listed()[last]["state"] == "analyzing", "the long analysis")
    behind = first.upload(small)
    assert first.call("GET", f"/api/traces/{last}/report").status_code == 202
    first.kill()

    second = start_server()
    eventually(lambda: all(entry["state"] == "done" for entry in second.listed().values()), "analyses to resume")
    assert set(second.listed()) == {last, behind, *keys}
    for number, key in enumerate(keys):
        assert second.report(key).json()["traces"][0]["path"] == f"trace{number}.gz"


def test_a_folder_of_the_first_format_opens_without_its_cache(start_server, small, tmp_path):
    data = tmp_path / "data"
    (data / "uploads" / "00aa").mkdir(parents=True)
    (data / "uploads" / "00aa" / "a.json.gz").write_bytes(small.read_bytes())
    with closing(sqlite3.connect(data / "index.sqlite3")) as index:
        index.executescript(
            """CREATE TABLE uploads (id TEXT PRIMARY KEY, name TEXT NOT NULL, files TEXT NOT NULL,
                bytes INTEGER NOT NULL, created TEXT NOT NULL, outcome TEXT);
            INSERT INTO uploads VALUES ('00aa', 'a', '["a.json.gz"]', 1, '2026-01-01T00:00:00+00:00',
                '{"bound":"gpu"}');
            PRAGMA user_version = 1"""
        )
    assert start_server().report("00aa").json()["traces"][0]["path"] == "a.json.gz"
    assert "another syncscope server" in refused_start(data)


def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "index.sqlite3")) as index:
        index.execute("PRAGMA user_version = 99")
    assert "newer syncscope" in refused_start(tmp_path)


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "cache" / "theirs").mkdir(parents=True)
    assert "choose an empty one" in refused_start(tmp_path)
    assert (tmp_path / "cache" / "theirs").exists()


def test_an_upload_over_the_limit_is_refused(start_server, small):
    limited = start_server("--max-upload-mb", "1")
    content = random.Random(0).randbytes(8 << 20)
    chunked = limited.call("POST", "/api/traces", data=iter([content]))
    for response in (limited.post(("big.json", content)), chunked):
        assert (response.status_code, "limit of 1 MB" in response.json()["error"]) == (413, True)
    assert list(limited.listed()) == []
    assert limited.report(limited.upload(small)).status_code == 200


@on_linux
def test_a_disk_that_takes_no_more_gets_a_message(start_server, small):
    import resource

    full = start_server(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))
    kept = full.upload(small)
    for size in (300_000, 40_000_000):  # The larger is refused while it is still being sent.
        response = full.post(("big.json", bytes(size)))
        assert (response.status_code, "disk is full" in response.json()["error"]) == (507, True)
    assert list(full.listed()) == [kept]
    assert full.report(kept).status_code == 200
    assert not list((full.data / "incoming").iterdir())


@on_linux
def test_a_deletion_that_the_index_has_no_room_for_leaves_the_upload_whole(start_server, small):
    import resource

    full = start_server()
    key = full.upload(small)
    full.report(key)
    resource.prlimit(full.process.pid, resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))
    assert full.call("DELETE", f"/api/traces/{key}").status_code in (500, 507)
    assert full.call("GET", f"/api/traces/{key}/download").content == small.read_bytes()
    resource.prlimit(full.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert full.call("DELETE", f"/api/traces/{key}").status_code == 204
    assert (full.listed(), list(full.data.rglob(key))) == ({}, [])
    assert (full.data / "reserve").stat().st_size > 0


def test_what_a_kill_leaves_is_swept_and_an_upload_with_no_row_is_listed_again(start_server, small):
    first = start_server()
    key, unlisted, empty = first.upload(small), "a" * 16, "b" * 16
    first.report(key)
    first.kill()
    (cache,) = (first.data / "cache").iterdir()
    shutil.copytree(first.data / "uploads" / key, first.data / "uploads" / unlisted)
    left = [
        first.data / "uploads" / empty,
        first.data / "incoming" / empty,
        first.data / "cache" / "0.0.1-0123abcd",
        cache / "deleted",
        cache / key / "partial-1",
    ]
    others = [first.data / "cache" / "tokenized", first.data / "incoming" / "scans"]  # Of another program
    for folder in left + others:
        folder.mkdir()
    left.append(first.data / "incoming" / "tmp0a1b2c3d")
    left[-1].write_text("half an upload")

    second = start_server()
    assert [path for path in left + others if path.exists()] == others
    assert set(second.listed()) == {key, unlisted}
    assert second.report(unlisted).status_code == 200


def test_stalled_uploads_leave_room_for_reading(start_server, small, eventually):
    crowded = start_server()
    key = crowded.upload(small)
    crowded.http.close()  # A new connection has to get in.
    address = urlsplit(crowded.url)
    head = f"POST /api/traces HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: 1000000\r\n\r\n".encode()
    with ExitStack() as stalled:

        def stall():
            connection = stalled.enter_context(socket.create_connection((address.hostname, address.port), 20))
            connection.sendall(head)
            return connection

        for _ in range(128):
            stall()
        assert crowded.report(key).status_code == 200
        assert b" 503 " in stall().recv(1000)
    eventually(lambda: crowded.listed() and crowded.post(small).status_code == 201, "room for an upload")


def test_an_upload_that_breaks_off_keeps_nothing(server):
    before, address = set(server.listed()), urlsplit(server.url)
    head = f"POST /api/traces HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Type: multipart/form-data; boundary=b\r\n"
    part = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a.json"\r\n\r\n' + bytes(200_000)
    for size in ("Content-Length: 900000\r\n\r\n", f"Transfer-Encoding: chunked\r\n\r\n{len(part):x}\r\n"):
        with socket.create_connection((address.hostname, address.port), 20) as connection:
            connection.sendall((head + size).encode() + part)
            connection.shutdown(socket.SHUT_WR)
            assert b" 400 " in connection.recv(1000)
    assert (set(server.listed()), list((server.data / "incoming").iterdir())) == (before, [])


def test_a_port_that_is_taken_is_named(server, tmp_path):
    port = urlsplit(server.url).port
    assert f"port {port}: Address already in use" in refused_start(tmp_path, "--port", str(port))


def test_an_upload_is_renamed(server, small):
    key = server.upload(small)
    for body in ({"name": " "}, {"name": 3}, {"name": "x" * 161}, []):
        assert server.call("PATCH", f"/api/traces/{key}", json=body).status_code == 400
    assert server.call("PATCH", f"/api/traces/{key}", json={"name": "改名"}).status_code == 204
    assert server.listed()[key]["name"] == "改名"


def test_the_time_limit_ends_an_analysis(start_server, bulky):
    hasty = start_server("--time-limit", "0.05")
    assert "time limit of 0.05 s" in hasty.report(hasty.upload(bulky)).json()["error"]


@on_linux
def test_the_memory_limit_ends_one_analysis_only(start_server, bulky, small):
    tight = start_server("--memory-limit-mb", "130", "--workers", "1")
    assert "memory limit of 130 MB" in tight.report(tight.upload(bulky)).json()["error"]
    assert tight.report(tight.upload(small)).status_code == 200


def test_other_host_names_and_other_sites_are_refused(server, small):
    before = set(server.listed())
    assert server.call("GET", "/api/traces", headers={"Host": "elsewhere.invalid"}).status_code == 403
    for origin in ("http://elsewhere.invalid", "null", "http://127.0.0.1:1"):
        assert server.post(small, headers={"Origin": origin}).status_code == 403
    assert set(server.listed()) == before
    assert server.post(small, headers={"Origin": server.url}).status_code == 201


def test_pages_have_a_strict_policy(server):
    policy = server.call("GET", "/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


def test_any_address_but_loopback_needs_a_token(tmp_path):
    assert "needs a token" in refused_start(tmp_path, "--host", "0.0.0.0")
    assert "at least 16" in refused_start(tmp_path, "--token", "short")


def test_a_token_guards_every_route_with_data(start_server, small):
    guarded = start_server("--token", TOKEN, "--allow-host", "traces.invalid")
    key = guarded.post(small, headers={"Authorization": f"Bearer {TOKEN}", "Host": "traces.invalid"}).json()["id"]
    for path in ("/api/traces", f"/api/traces/{key}/report", f"/api/traces/{key}/download", f"/internal/traces/{key}"):
        assert guarded.call("GET", path).status_code == 401
    assert guarded.call("DELETE", f"/api/traces/{key}").status_code == 401
    assert guarded.post(small, headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert guarded.post(("big.json", bytes(40_000_000))).status_code == 401

    assert guarded.call("POST", "/internal/session", data="wrong").status_code == 401
    assert guarded.call("POST", "/internal/session", data=TOKEN).status_code == 200
    assert list(guarded.listed()) == [key]
