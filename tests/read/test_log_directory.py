"""Finding files, telling when they are whole, and grouping them into launches and cycles."""

import gzip
import json
import os
import time
from pathlib import Path

import pytest
from built import write_job

from syncscope.analysis import analyze_paths
from syncscope.read import find_traces, read_trace
from syncscope.read.cycles import Member, group_cycles
from syncscope.read.glance import glance
from syncscope.read.log_directory import LogDirectory, State

SECOND = 10**9


def member(file, rank, at, first_step=2, world_size=2):
    return Member(file, rank, world_size, at * SECOND, (at + 1) * SECOND, range(first_step, first_step + 3))


def grouped(*members):
    cycles = group_cycles(members).cycles
    return [(cycle.folder, cycle.launch, cycle.number, [each.file for each in cycle.members]) for cycle in cycles]


def test_cycles_go_by_step_numbers_whatever_the_clocks_say():
    early, late = member("r/a0", 0, 0), member("r/b0", 0, 10, first_step=12)
    assert grouped(early, late, member("r/b1", 1, 1, first_step=12)) == [
        ("r", 0, 0, ["r/a0"]),
        ("r", 0, 1, ["r/b0", "r/b1"]),
    ]


def test_a_rank_that_one_launch_lacks_joins_the_launch_of_its_time():
    assert grouped(member("r/a0", 0, 0), member("r/b0", 0, 101), member("r/b1", 1, 100)) == [
        ("r", 0, 0, ["r/a0"]),
        ("r", 1, 0, ["r/b0", "r/b1"]),
    ]


def test_a_resumed_job_is_a_new_launch():
    stamp = "1700000000000.pt.trace.json"
    cycles = grouped(member(f"host_1.{stamp}", 0, 0), member(f"host_2.{stamp}", 0, 99, first_step=50))
    assert [cycle[1:3] for cycle in cycles] == [(0, 0), (1, 0)]


def test_ranks_join_across_folders_but_whole_jobs_do_not_mix():
    jobs = [member(f"{job}/{rank}", rank, 0) for job in "ab" for rank in (0, 1)]
    nodes = [member(f"c/node{rank}/t", rank, 0) for rank in (0, 1)]
    assert [(folder, files) for folder, _, _, files in grouped(*jobs, *nodes)] == [
        ("a", ["a/0", "a/1"]),
        ("b", ["b/0", "b/1"]),
        ("c", ["c/node0/t", "c/node1/t"]),
    ]


def test_workers_with_no_rank_are_together_only_at_the_same_time():
    members = [member(name, None, at, world_size=None) for name, at in [("a", 0), ("b", 0), ("c", 9)]]
    assert [files for *_, files in grouped(*members)] == [["a", "b"], ["c"]]


def test_a_log_directory_groups_as_analyze_does(tmp_path):
    def write(launch, first_step, start_ms, late):
        def step(program, rank, index):
            program.host(1 + 20 * (rank == late))
            program.kernel(10)
            return program.item

        name = f"host_{launch}{{}}.{10**12 + start_ms}.pt.trace.json"
        write_job(tmp_path, 3, step, first_step=first_step, start_ms=start_ms, name=name)

    write(1, 2, 0, late=None)
    write(1, 12, 5000, late=1)
    write(2, 2, 90_000, late=2)
    min(tmp_path.glob("host_11.*")).unlink()

    logs = LogDirectory(tmp_path, clock=lambda: time.time() + 5)
    cycles = logs.cycles(logs.scan())
    assert [(cycle.launch, cycle.number, len(cycle.members)) for cycle in cycles] == [(0, 0, 2), (0, 1, 3), (1, 0, 3)]
    files = [[each.file for each in cycle.members] for cycle in cycles]
    assert [analyze_paths(each, workers=1).report.job.straggler_ranks for each in files] == [[], [1], [2]]
    whole = analyze_paths([tmp_path], workers=1)
    assert [[whole.files[rank.trace] for rank in whole.report.job.ranks if rank.cycle == n] for n in range(3)] == files


def test_a_glance_agrees_with_the_reader_on_real_ranks(traces):
    for path in find_traces([traces / "ddp_straggler"]):
        seen, trace = glance(path).member, read_trace(path)
        assert (seen.rank, seen.world_size, len(seen.steps)) == (trace.rank, 4, 4)
        assert seen.start_ns - 1000 < trace.origin_ns < seen.end_ns


@pytest.mark.parametrize("form", ["object", "array", "gzip"])
def test_a_file_is_whole_only_with_its_end(tmp_path, raw, form):
    text = json.dumps(json.loads(raw)["traceEvents"]).encode() if form == "array" else raw
    content = gzip.compress(text) if form == "gzip" else text
    closers = [index + 1 for index, byte in enumerate(content) if byte in b"}]"]
    path = tmp_path / "t.pt.trace.json"
    for size in [0, 1, 5, *closers[:3], *closers[:-1:97], *closers[-6:-1], len(content) - 1, len(content)]:
        path.write_bytes(content[:size])
        assert glance(str(path)).is_whole == (size == len(content)), size


def test_a_file_goes_from_changing_to_final(tmp_path, raw):
    now = [1000]
    logs = LogDirectory(tmp_path, clock=lambda: now[0])
    for name, content in [("cut.trace.json", raw[:9999]), ("whole.json", raw), ("settings.json", b'{"lr": 1}')]:
        (tmp_path / name).write_bytes(content)
        os.utime(tmp_path / name, (1000, 1000))
    seen = []
    for now[0] in (1001, 1005, 1061):
        seen.append([file.state for file in logs.scan()])
    assert seen == [[State.CHANGING] * 2, [State.UNFINISHED, State.WHOLE], [State.FINAL] * 2]


def test_linked_folders_are_followed_once(tmp_path, raw):
    for folder in ("logs/run", "elsewhere"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "t.json").write_bytes(raw)
    for link, target in [("latest", "run"), ("other", "../elsewhere"), ("run/up", "../..")]:
        (tmp_path / "logs" / link).symlink_to(target)
    found = find_traces([tmp_path / "logs"])
    assert [Path(file).parent.name for file in found] == ["other", "run"]
    assert [str(file.path) for file in LogDirectory(tmp_path / "logs").scan()] == found
