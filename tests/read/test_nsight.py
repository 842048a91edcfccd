import gzip
import io
import json
import os
import random
import sqlite3
import sys
from contextlib import closing

import pytest
from built import Program, item_loop, write_job
from read.nsight_export import write_export
from read.tiny import only, recording, rows, warnings

from syncscope.analysis import analyze_paths
from syncscope.errors import FileError
from syncscope.read import NotATrace, find_traces, nsight, read_trace, read_traces
from syncscope.read.files.quick_scan import quick_scan
from syncscope.trace import Kind, Role


@pytest.fixture
def export(tmp_path):
    return lambda *processes: write_export(tmp_path / "report.sqlite", *processes)


def edit(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)
    return path


def step_names(trace):
    return [trace.name_of(step) for step in trace.with_role(Role.STEP)]


def test_a_loop_gets_its_cause_and_its_gain(export):
    (report,) = analyze_paths([export(item_loop(host_ms=8, gpu_ms=12).events)]).report.traces
    assert (report.steps, report.host_syncs, report.verdict.bound) == (5, 5, "sync")
    assert report.predicted_speedup == pytest.approx(20 / 12, rel=0.02)
    assert (report.findings[0].rule, report.findings[0].op) == ("scalar-read", "aten::item")
    assert "assumed-overhead" in [warning.code for warning in report.warnings]


@pytest.mark.parametrize("name", ["two_sites/before", "side_stream/before.stack", "loss_item/before"])
def test_a_real_run_reads_as_in_kineto(export, read, traces, name):
    events = json.loads(recording(traces, f"{name}.pt.trace.json.gz"))["traceEvents"]
    events = [event for event in events if event.get("cat") not in ("python_function", "overhead")]

    def meaning(trace):
        columns = trace.kind, trace.role, trace.start, trace.end, trace.correlation, trace.nbytes, trace.host_memory
        records = trace.sync_records
        streams = [
            [trace.lanes[lane].stream for lane in lanes if lane >= 0] for lanes in (records.lane, records.record_lane)
        ]
        return sorted(zip(*columns, trace.sequence, strict=True)), records.record_correlation.tolist(), streams

    assert meaning(read_trace(export(events))) == meaning(read(events))


def test_processes_are_the_ranks_of_a_job(export, tmp_path):
    def step(program, rank, index):
        program.host(1 + 20 * (rank == 1))
        program.kernel(10)
        return program.item

    files = sorted(write_job(tmp_path / "job", 3, step).iterdir())
    launcher = Program()
    launcher.call("cudaGetDeviceCount")
    path = export(*(json.loads(file.read_text())["traceEvents"] for file in files), launcher.events)
    analysis = analyze_paths([path])
    assert analysis.files == [f"{path}#pid{pid}" for pid in (11, 12, 13)]
    assert analysis.report.job.straggler_ranks == [1]
    assert analysis.study(2).trace.device_names == {0: "Card 2"}


def test_a_graph_is_one_piece_of_work(export):
    program = Program()
    program.kernel(3, "graph", op=None, api="cudaGraphLaunch")
    trace = read_trace(export(program.events))
    assert rows(trace) == [("cudaGraphLaunch", Kind.API, Role.GRAPH_LAUNCH), ("CUDA graph", Kind.KERNEL, Role.NONE)]
    assert "whole-graphs" in warnings(trace)


def test_a_driver_call_inside_a_runtime_call_is_no_second_wait(export):
    program = Program()
    program.kernel(3)
    with program.span("cuda_runtime", "cudaStreamSynchronize", correlation=99):
        program.stream_sync(api="cuStreamSynchronize")
    trace = read_trace(export(program.events))
    assert trace.with_role(Role.STREAM_SYNC).tolist() == [only(trace, "cudaStreamSynchronize")]


@pytest.mark.parametrize(
    ("outer", "steps"),
    [("iteration {}", ["iteration#0", "iteration#1"]), ("train_step", ["train_step"] * 2), ("layer {}", [])],
)
def test_steps_are_the_ranges_that_hold_the_launches(export, outer, steps):
    program = Program()
    for index in range(2):
        with program.region(outer.format(index)):
            for _ in range(5):
                program.kernel(1)
            with program.region("step"):
                program.kernel(1)
    assert step_names(read_trace(export(program.events))) == steps


@pytest.mark.parametrize(
    ("text", "parsed"),
    [
        ("aten::mm, seq = 5, op_id = 71, sizes = [[8, 8]], input_op_ids = [(1,0)]", ("aten::mm", True, 5, 71)),
        ("aten::view, op_id = 9", ("aten::view", True, -1, 9)),
        ("MulBackward0, seq = 4", ("MulBackward0", True, 4, 0)),
        ("mylib::route, op_id = 9", ("mylib::route", True, -1, 9)),
        ("FSDP::pre_forward (block.1), op_id = 9", ("FSDP::pre_forward (block.1)", False, -1, 9)),
        ("forward, then loss", ("forward, then loss", False, -1, 0)),
    ],
)
def test_ranges_of_emit_nvtx(text, parsed):
    assert nsight.nvtx.parse(text) == parsed


def test_packed_and_piped_exports_leave_nothing_behind(export, tmp_path, monkeypatch):
    path = export(item_loop().events, item_loop().events)
    edit(path, "PRAGMA journal_mode = WAL")
    content = path.read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(content))))
    piped = analyze_paths(["-"])
    assert rows(piped.study(1).trace) == rows(read_trace(f"{path}#pid12"))
    assert (os.listdir(tmp_path), path.read_bytes()) == ([path.name], content)


def test_a_folder_gives_its_exports_and_no_other_database(export, tmp_path):
    path = export(item_loop().events)
    path.with_suffix(".nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report")
    other = edit(tmp_path / "runs.sqlite", "CREATE TABLE runs (id)")
    assert find_traces([tmp_path]) == [str(path)]
    with pytest.raises(NotATrace, match="no export of Nsight Systems"):
        read_trace(other)


def test_a_cut_export_is_refused_and_waited_for(export):
    path = export(item_loop().events)
    assert quick_scan(str(path)).is_whole
    path.write_bytes(path.read_bytes()[:-4096])
    assert not quick_scan(str(path)).is_whole
    with pytest.raises(FileError, match="cut off"):
        read_trace(path)


@pytest.mark.parametrize(
    "script",
    [
        "CREATE VIEW NVTX_EVENTS AS WITH RECURSIVE n(start) AS (SELECT 1 UNION ALL SELECT start + 1 FROM n) "
        "SELECT start FROM n",
        "CREATE TABLE NVTX_EVENTS (start, end, eventType, globalTid, text AS (hex(zeroblob(100000000))))",
        "CREATE TABLE NVTX_EVENTS (start, end, eventType, globalTid, text);"
        "INSERT INTO NVTX_EVENTS VALUES ('a', x'00', 59, 1e300, x'ff'), (1, NULL, 59, 1, 'open')",
    ],
    ids=["endless view", "generated column", "odd values"],
)
def test_nothing_in_the_file_is_run(export, script):
    trace = read_trace(edit(export(item_loop().events), f"DROP TABLE NVTX_EVENTS; {script}"))
    assert set(trace.kind.tolist()) == {Kind.API, Kind.KERNEL, Kind.COPY}


def test_a_call_with_no_time_is_dropped(export):
    path = edit(export(item_loop().events), "UPDATE CUPTI_ACTIVITY_KIND_RUNTIME SET start = NULL WHERE rowid = 1")
    assert "Dropped 1 event" in warnings(read_trace(path))["bad-timestamps"]


def test_a_damaged_export_gives_a_trace_or_a_clear_error(export):
    path = export(item_loop(sync_records=True).events)
    whole, outcomes = path.read_bytes(), set()
    used = [at for at, byte in enumerate(whole) if byte]
    for seed in range(100):
        chance, damaged = random.Random(seed), bytearray(whole)
        for at in chance.sample(used, 1 + seed % 9):
            damaged[at] = chance.randrange(256)
        path.write_bytes(damaged)
        try:
            outcomes.add(min(map(len, read_traces(path))) > 0)
        except FileError as error:
            outcomes.add(error.file)
    assert outcomes == {True, str(path)}


@pytest.mark.skipif(sys.platform == "win32", reason="stands a shell script in for nsys")
def test_a_report_is_exported_where_nsys_is_installed(export, tmp_path, monkeypatch):
    report, nsys = tmp_path / "my run.nsys-rep", tmp_path / "nsys"
    report.write_bytes(b"NVIDIA Tegra Profiler Report 1@0")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FileError, match=r"nsys export --type sqlite 'my run\.nsys-rep'"):
        read_trace(report)

    exported = export(item_loop().events)
    nsys.write_text(f'#!/bin/sh\n[ "$1 $2 $3 $4" = "export --type sqlite --output" ] && /bin/cp "{exported}" "$5"')
    nsys.chmod(0o755)
    assert rows(read_trace(report)) == rows(read_trace(exported))
    nsys.write_text("#!/bin/sh\necho too new; exit 1")
    with pytest.raises(FileError, match="too new"):
        read_trace(report)


def test_a_real_export_agrees_with_sql(shared):
    report = analyze_paths([shared / "public/nsys-ai-h100-2gpu.sqlite.gz"]).report
    assert [(trace.rank, trace.host_syncs) for trace in report.traces] == [(0, 4), (1, 4)]
    assert sum(trace.gpu_busy_ms for trace in report.traces) == pytest.approx(1925.701, abs=0.002)
