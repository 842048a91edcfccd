import gzip
import io
import json
import os
import sys
import tarfile
import threading
import zipfile
from types import SimpleNamespace

import pytest
from read.tiny import content, document, op

from syncscope.analysis.study import study_file
from syncscope.errors import FileError, SyncscopeError
from syncscope.read import NotATrace, find_traces, read_trace
from syncscope.view.perfetto import write_perfetto

TRACE = document([op("aten::mm", 1, 1)])


def zip_of(members):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return packed.getvalue()


def fill(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


@pytest.mark.parametrize("pack", [bytes, gzip.compress, lambda data: zip_of({"notes.txt": "", "a.json": data})])
def test_standard_input(monkeypatch, raw, clean, pack):
    outlet, inlet = os.pipe()

    def feed():
        with open(inlet, "wb") as pipe:
            pipe.write(pack(raw))

    feeder = threading.Thread(target=feed)
    feeder.start()
    with open(outlet, "rb") as pipe:
        monkeypatch.setattr(sys, "stdin", SimpleNamespace(buffer=pipe, isatty=pipe.isatty))
        assert find_traces(["-"]) == ["-"]
        assert content(read_trace("-")) == content(clean)
    feeder.join()


def test_progress_rises_to_one(tmp_path):
    path = tmp_path / "long.json"
    path.write_bytes(document([op("aten::mm", n, 1) for n in range(10_000)]))
    shares = []
    read_trace(path, shares.append)
    assert len(shares) > 2
    assert (shares, shares[-1]) == (sorted(shares), 1)


def test_a_folder_gives_its_traces_in_natural_order(tmp_path):
    wanted = {
        "a/host.trace.json.gz": gzip.compress(TRACE),
        "b/perfetto_trace.json.gz": gzip.compress(TRACE),
        "c/other.xplane.pb": b"\n",
        "damaged.pt.trace.json": b"?",
        "rank2.json": TRACE,
        "rank10.json.gz": gzip.compress(TRACE.decode().encode("utf-16")),
    }
    strays = {
        "a/host.xplane.pb": b"\n",
        "a/perfetto_trace.json.gz": gzip.compress(TRACE),
        "truth.json": b'{"step_ms": 3}',
        "report.json": json.dumps({"schema_version": 1, "traces": [{"note": TRACE.decode()}]}).encode(),
        "events.out.tfevents.1.host": b"",
        "rank3.pt.trace.json.tmp": TRACE,
        "._rank2.json": TRACE,
        ".cache/rank2.json": TRACE,
        "model.zip": zip_of({"config.json": "{}"}),
    }
    fill(tmp_path, wanted | strays)
    assert find_traces([tmp_path]) == [str(tmp_path / name) for name in wanted]
    assert find_traces([tmp_path / "truth.json"] * 2) == [str(tmp_path / "truth.json")]


def test_an_exported_timeline_is_not_taken_for_a_rank(tmp_path, raw):
    fill(tmp_path, {"rank0.json": raw})
    write_perfetto(study_file(str(tmp_path / "rank0.json")), tmp_path / "timeline.json.gz")
    assert find_traces([tmp_path]) == [str(tmp_path / "rank0.json")]
    with pytest.raises(NotATrace, match="exported"):
        read_trace(tmp_path / "timeline.json.gz")


def test_a_folder_with_no_trace(tmp_path):
    fill(tmp_path, {"truth.json": b"{}"})
    with pytest.raises(FileError, match="holds no trace"):
        find_traces([tmp_path])


def test_a_zip_of_ranks_is_read_in_place(tmp_path):
    members = {f"../job/rank{n}.json": document([op("a", 1, 1)], distributedInfo={"rank": n}) for n in (1, 0)}
    path = tmp_path / "in" / "upload"
    fill(tmp_path, {"in/upload": zip_of(members | {"job/truth.json": "{}", "__MACOSX/job/._rank0.json": "?"})})
    assert [read_trace(member).rank for member in find_traces([path])] == [0, 1]
    assert sorted(tmp_path.rglob("*")) == [path.parent, path]
    with pytest.raises(FileError, match=r"holds \d traces"):
        read_trace(path)
    with pytest.raises(FileError, match="no such member"):
        read_trace(f"{path}!/rank7.json")


def test_a_zip_that_lost_its_index_says_what_was_read(read):
    [anomaly] = read(zip_of({"rank0.json": TRACE, "rank1.json": TRACE})[:-40]).anomalies
    assert (anomaly.code, "only its first member" in anomaly.message) == ("truncated", True)


def test_urls(tmp_path):
    memory = pytest.importorskip("fsspec").filesystem("memory")
    root = f"memory://{tmp_path.name}"
    memory.pipe({f"{root}/r0.json.gz": gzip.compress(TRACE), f"{root}/x/r.zip": zip_of({"r1.json": TRACE})})
    found = find_traces([root])
    assert found == [f"{root}/r0.json.gz", f"{root}/x/r.zip!/r1.json"]
    assert [read_trace(url).names for url in found] == [("aten::mm",)] * 2
    with pytest.raises(FileError, match="no such file"):
        read_trace(f"{root}/absent.json")
    with pytest.raises(FileError, match="nosuch"):
        find_traces(["nosuch://bucket/a.json"])


def test_urls_name_their_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(SyncscopeError, match=r"\[cluster\]"):
        read_trace("memory://a.json")


@pytest.mark.parametrize(
    ("data", "error", "cause"),
    [
        (b"", FileError, "empty"),
        (b" \n", FileError, "empty"),
        (b'{"lr": 0.1}', NotATrace, "traceEvents"),
        (b'{"name": "bert", "traceEvents": 3}', NotATrace, "traceEvents"),
        (b"[1, 2, 3]", NotATrace, "no trace events"),
        (b'[{"image": 1}]', NotATrace, "no trace events"),
        (b"\x89PNG\r\n", NotATrace, "not a trace"),
        (b'[{"ph": "X", "cat": "v8", "name": "gc", "ts": 1}]', NotATrace, "Chrome trace"),
        (b'{"traceEvents": []}', FileError, "no events"),
        (b'{"schemaVersion": 1, "traceEv', FileError, "cut off"),
        (b"{lr = 3}", FileError, "not valid JSON"),
        (b"\x1f\x8b" + b"?" * 99, FileError, "corrupt"),
        (gzip.compress(tarfile.TarInfo("a.json").tobuf() + TRACE), FileError, "tar archive"),
        (zip_of({"a.txt": "", "b.txt": ""}), NotATrace, "zip holds no trace"),
        (document([op("a", "inf", 1)]), FileError, "usable time"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_file_and_the_cause(read, data, error, cause):
    with pytest.raises(FileError, match=rf"\.json: .*{cause}") as raised:
        read(data)
    assert raised.type is error


def test_a_missing_file(tmp_path):
    with pytest.raises(FileError, match=r"absent\.json: no such file"):
        read_trace(tmp_path / "absent.json")
