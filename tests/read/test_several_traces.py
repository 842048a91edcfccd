"""Files that hold several traces, and ranks that have no numbers."""

import gzip
import json

import pytest
import zstandard
from built import item_loop, write_job
from read.tiny import content, document, names, recording, warnings

from syncscope.analysis import analyze_paths
from syncscope.errors import FileError
from syncscope.read import find_traces, read_trace, read_traces


@pytest.mark.parametrize("between", [b"", b"\n[W1225 kineto] a log line\n"])
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_joined_files_are_each_a_trace(tmp_path, read, traces, raw, clean, small_pieces, pack, between):
    other = recording(traces, "two_sites/before.pt.trace.json.gz")
    (path := tmp_path / "both").write_bytes(pack(raw + between) + pack(other))
    first, second = read_traces(path)
    assert (content(first), content(second), second.anomalies) == (content(clean), content(read(other)), ())
    assert content(read_trace(second.source)) == content(second)
    with pytest.raises(FileError, match=r"several traces; name one, such as .*both#trace1"):
        read_trace(path)
    with pytest.raises(FileError, match="its traces are trace1, trace2"):
        read_trace(f"{path}#trace3")


def test_only_the_last_of_joined_files_is_cut(tmp_path, raw):
    (path := tmp_path / "both").write_bytes(gzip.compress(raw * 2)[:-900])
    assert ["truncated" in warnings(trace) for trace in read_traces(path)] == [False, True]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b'{"traceEvents":[%s]},%s]}', "events follow the end"),
        (b'{"traceEvents":[%s],%s]}', "events follow the end"),
        (b"[%s]\n%s", "events follow the end"),
    ],
)
def test_events_after_the_end_are_never_passed_over(read, data, cause):
    event = json.dumps(item_loop().events[0]).encode()
    with pytest.raises(FileError, match=cause):
        read(data % (event, event))


def test_nor_is_a_file_of_another_packing(read, raw):
    with pytest.raises(FileError, match="packed in different ways"):
        read(gzip.compress(raw) + zstandard.compress(raw))


def late_rank(program, rank, index):
    program.host(1 + 20 * (rank == 2))
    program.kernel(10)
    return program.item


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = write_job(tmp_path_factory.mktemp("job"), 4, late_rank)
    return [json.loads(file.read_text())["traceEvents"] for file in sorted(folder.iterdir())]


PIDS = {
    "sglang": lambda rank, pid: f"[TP{rank:02}] {pid}",
    "two axes": lambda rank, pid: f"[TP{rank // 2:02}-DP{rank % 2:02}] {pid}",
    "suffix": lambda rank, pid: f"{pid}_rank{rank}",
    "names": lambda rank, pid: pid + 10_000 * rank,
    "one pid": lambda rank, pid: rank,
    "plain": lambda rank, pid: pid and pid + rank,
}


@pytest.mark.parametrize("style", PIDS)
def test_merged_ranks_are_a_job(tmp_path, ranks, style):
    events = [event | {"pid": PIDS[style](rank, event["pid"])} for rank, own in enumerate(ranks) for event in own]
    if style != "plain":
        events.sort(key=lambda event: event["ts"])
    if style == "names":
        events += [names("process", f"rank {pid // 10_000}", pid) for pid in {event["pid"] for event in events}]
    (path := tmp_path / "merged.json").write_bytes(document(events, distributedInfo={"rank": 0, "world_size": 4}))
    analysis = analyze_paths([path])
    assert analysis.report.job.straggler_ranks == [2]
    assert [len(analysis.study(rank).trace) for rank in range(4)] == list(map(len, ranks))


def test_processes_that_cannot_be_told_apart_are_refused(read, ranks):
    events = [event | {"pid": PIDS["plain"](rank, event["pid"])} for rank, own in enumerate(ranks) for event in own]
    with pytest.raises(FileError, match="cannot be told apart"):
        read(sorted(events, key=lambda event: event["ts"]))


def without_numbers(folder, ranks, apart_us=0):
    for rank, events in enumerate(ranks):
        moved = [event | {"ts": event["ts"] + rank * apart_us} for event in events]
        (folder / f"node_{98 + rank}.pt.trace.json").write_bytes(document(moved))
    return analyze_paths([folder], workers=1).report


def test_files_with_no_numbers_join_where_their_collectives_match(tmp_path, ranks):
    job = without_numbers(tmp_path, ranks).job
    assert job.straggler_ranks == [2]
    assert any("2 is node_100.pt.trace.json" in warning.message for warning in job.warnings)


@pytest.mark.parametrize("are_copies", [False, True])
def test_others_are_told_how_to_be_named(tmp_path, ranks, are_copies):
    report = without_numbers(tmp_path, ranks[:1] * 2) if are_copies else without_numbers(tmp_path, ranks, 10**9)
    assert report.job is None
    assert all("put rank0, rank1" in trace.warnings[-1].message for trace in report.traces)


def test_a_file_may_have_a_name_like_a_part(tmp_path, raw, clean):
    (path := tmp_path / "run#rank1").write_bytes(raw)
    assert [content(read_trace(found)) for found in find_traces([path])] == [content(clean)]
