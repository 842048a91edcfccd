"""Other accelerators, files that are no traces, and remote folders."""

import functools
import http.server
import json
import pickle
import re
import threading
import zipfile

import pytest
from click.testing import CliRunner
from read.tiny import call, content, document, gpu, names, op, span, warnings

from syncscope.analysis import analyze_paths
from syncscope.cli import main
from syncscope.errors import FileError
from syncscope.read import NotATrace, find_traces, read_trace
from syncscope.trace import Role


def reads(length_us, count=4):
    return [op("aten::_local_scalar_dense", 10**5 * index, length_us) for index in range(1, count + 1)]


ASCEND = [
    names("process", "Ascend Hardware", 3),
    *reads(6100, 1),
    span(None, "aclnnMm_MatMul", 99_990, 6000, pid=3, tid=2),
    span(None, "EVENT_WAIT", 0, 10**6, pid=3, tid=4),
    span(None, "AscendCL@aclrtSynchronizeStreamWithTimeout", 100_010, 6000, pid=2),
]
XPU = [*reads(6100, 1), span("xpu_runtime", "urEventWait", 100_010, 6000)]


@pytest.mark.parametrize(
    ("events", "devices", "words", "waits"),
    [
        (ASCEND, [], r"Ascend.* 1 time, for 6\.0 ms", 1),
        (XPU, [], r"Intel GPU.* 1 time, for 6\.0 ms", 1),
        (reads(1), [{"id": 0, "name": "Intel(R) Data Center GPU Max 1550"}], "Intel GPU", 0),
        ([op("aten::_mps_convolution", 0, 9), *reads(20_000, 1)], [], r"from an Apple GPU.* 20\.0 ms", 1),
        (reads(20_000), [], r"did not record, such as an Apple GPU.* 4 times, for 80\.0 ms", 4),
    ],
)
def test_another_device_is_named_with_its_waits(read, events, devices, words, waits):
    trace = read(events, deviceProperties=devices)
    assert (trace.vendor, len(trace.with_role(Role.STREAM_SYNC, Role.EVENT_SYNC))) == ("other", waits)
    assert re.search(words, warnings(trace)["unmodelled-device"])
    assert re.search(words, trace.anomalies[-1].reason)


def test_ascends_work_is_on_its_streams_and_its_calls_on_pythons_thread(read):
    trace = read(ASCEND)
    assert [lane.label for lane in trace.lanes] == ["thread 100", "GPU 0 stream 2"]


@pytest.mark.parametrize(
    ("events", "devices"),
    [([*reads(1, 40), op("aten::clamps", 0, 1)], []), (reads(20_000), [{"id": 0, "name": "NVIDIA H100"}])],
    ids=["cpu", "cuda without its activity"],
)
def test_a_trace_of_the_host_alone_is_no_other_device(read, events, devices):
    assert read(events, deviceProperties=devices).vendor == "none"


def test_nor_is_one_whose_calls_were_cut_off(read):
    trace = read(document(reads(20_000, 9))[:-50])
    assert (trace.vendor, trace.anomalies[-1].reason) == ("none", "the file is cut off before any GPU work")


@pytest.mark.parametrize(("models", "name"), [(["MI300X"] * 2, "MI300X"), (["MI300X", "MI210"], None)])
def test_a_gpu_with_an_unlisted_number_is_named_if_all_are_alike(read, models, name):
    events = [call("hipLaunchKernel", 1, 1, correlation=1), gpu("kernel", "k", 2, 1, device=6, correlation=1)]
    listed = [{"id": index, "name": model} for index, model in enumerate(models)]
    assert read(events, deviceProperties=listed).device_names.get(6) == name


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_memory_snapshot_is_named_and_never_loaded(read, tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "loaded"), "w")

    with pytest.raises(NotATrace, match="it is a PyTorch memory snapshot"):
        read(pickle.dumps({"segments": [Trap()], "device_traces": []}, protocol))
    assert not (tmp_path / "loaded").exists()


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("lost", [rb'\1":', rb'"\1:'], ids=["opening", "closing"])
@pytest.mark.parametrize("key", ["ph", "cat", "name", "pid", "tid", "ts", "args", "External id", "traceEvents"])
def test_a_key_that_lost_a_quote(read, raw, clean, key, lost, indent):
    text = json.dumps(json.loads(raw), indent=indent).encode()
    trace = read(re.sub(rb'"(%s)":' % key.encode(), lost, text, count=40))
    assert content(trace) == content(clean)
    assert "keys that lost a quote" in warnings(trace)["repaired"]


@pytest.mark.parametrize("url", ["zip://job::file://{}", "zip://job/::{}", "zip://::file://{}"])
def test_a_folder_in_a_chained_url(tmp_path, traces, url):
    pytest.importorskip("fsspec")
    with zipfile.ZipFile(archive := tmp_path / "rank9.zip", "w") as packed:
        for file in (traces / "ddp_straggler").iterdir():
            packed.write(file, f"job/{file.name}")
    assert analyze_paths([url.format(archive)], workers=1).report.job.straggler_ranks == [2]


@pytest.fixture
def site(tmp_path):
    pytest.importorskip("fsspec")
    pytest.importorskip("aiohttp", reason="fsspec needs aiohttp for HTTP")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("url", ["http://me:SECRET@{}/{}", "http://{}/{}?X-Amz-Signature=SECRET&X-Amz-Expires=60"])
def test_a_report_and_an_error_hold_no_secret_of_the_url(site, tmp_path, raw, url):
    (tmp_path / "a.json").write_bytes(raw)
    there, missing = (url.format(site.removeprefix("http://"), name) for name in ("a.json", "b.json"))
    for paths in ([there], [there, missing], [missing]):
        output = CliRunner().invoke(main, ["analyze", "--format", "json", "--workers", "1", *paths]).output
        output = re.sub(r"(?m)^127.0.0.1 - - .*", "", output)  # The server's own log
        assert "SECRET" not in output
        assert paths[-1].replace("SECRET", "***") in output


@pytest.mark.parametrize("slash", ["", "/"])
def test_a_folder_over_http(site, tmp_path, raw, clean, slash):
    for name in ("job/rank 0.json", "job/node/rank1.pt.trace.json", "elsewhere.pt.trace.json"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(raw)
    found = find_traces([f"{site}/job{slash}"])
    assert found == [f"{site}/job/node/rank1.pt.trace.json", f"{site}/job/rank%200.json"]
    assert [content(read_trace(url)) for url in find_traces(found)] == [content(clean)] * 2


def test_a_page_that_lists_nothing_says_so(site, tmp_path):
    (tmp_path / "index.html").write_text("<html>Sign in</html>")
    with pytest.raises(FileError, match="cannot be read as a folder; name each trace's URL"):
        find_traces([site])
