"""Finding files, telling when they are whole, and grouping them into launches and cycles."""

import gzip
import json
import os
import shutil
import time
from pathlib import Path

import pytest
from built import Program, item_loop, write_job

from syncscope.analysis import analyze_paths
from syncscope.gate.diff import diff_reports
from syncscope.read import find_traces, read_trace
from syncscope.read.files.launches import Member, group_launches
from syncscope.read.files.log_directory import LogDirectory, State
from syncscope.read.files.quick_scan import quick_scan
from syncscope.render.formats import render
from syncscope.render.labels import traces_by_interest

SECOND, DAY, TODAY = 10**9, 86_400, 1_700_000_000


def member(file, rank, at, first_step=2, world_size=2):
    return Member(file, rank, world_size, at * SECOND, (at + 1) * SECOND, range(first_step, first_step + 3), True)


def grouped(*members):
    launches = group_launches(members).launches
    return [
        (
            launch.folder,
            [each.folder for each in launches[:at]].count(launch.folder),
            number,
            [each.file for each in cycle],
        )
        for at, launch in enumerate(launches)
        for number, cycle in enumerate(launch.cycles)
    ]


def test_cycles_go_by_step_numbers_whatever_the_clocks_say():
    early, late = member("r/0_2", 0, 0), member("r/0_12", 0, 10, first_step=12)
    assert grouped(early, late, member("r/1_12", 1, 1, first_step=12)) == [
        ("r", 0, 0, ["r/0_2"]),
        ("r", 0, 1, ["r/0_12", "r/1_12"]),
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
    launches = logs.launches(logs.scan())
    assert [list(map(len, launch.cycles)) for launch in launches] == [[2, 3], [3]]
    files = [[each.file for each in cycle] for launch in launches for cycle in launch.cycles]
    assert [analyze_paths(each, workers=1).report.job.straggler_ranks for each in files] == [[], [1], [2]]
    whole = analyze_paths([tmp_path], workers=1)
    latest, earlier = whole.report.jobs
    assert (earlier.straggler_ranks, latest.straggler_ranks) == ([1], [2])
    cycles = [(earlier, 0), (earlier, 1), (latest, 0)]
    assert [[whole.files[rank.trace] for rank in job.ranks if rank.cycle == n] for job, n in cycles] == files


@pytest.mark.parametrize(
    ("world_size", "apart", "is_job"),
    [(2, 8 * 3600, True), (2, DAY, False), (4, 300, True), (4, 3600, False), (None, 30, True), (None, 300, False)],
)
def test_the_less_speaks_for_one_job_the_closer_its_clocks_must_be(world_size, apart, is_job):
    ranks = [member(f"r/{rank}", rank, TODAY + rank * apart, world_size=world_size) for rank in (0, 1)]
    assert len(grouped(*ranks)) == (1 if is_job else 2)


def test_two_processes_in_one_folder_keep_their_own_cycles():
    members = [
        Member(f"gpu1_{pid}.{10**12 + at}.pt.trace.json", start_ns=at, end_ns=at + 5, steps=range(at, at + 3))
        for at in (10, 20)
        for pid in (41, 42)
    ]
    launches = group_launches(members).launches
    assert [[each.file[:7] for each in launch.members] for launch in launches] == [["gpu1_41"] * 2, ["gpu1_42"] * 2]


@pytest.mark.parametrize("names", [("lora_rank8/t", "lora_rank16/t"), ("worker2/t", "worker3/t"), ("rank0", "rank1")])
def test_a_name_makes_no_rank_of_a_trace_without_collectives(tmp_path, names):
    for name in names:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        item_loop().write(tmp_path / f"{name}.json")
    report = analyze_paths([tmp_path], workers=1).report
    assert (report.job, [trace.rank for trace in report.traces]) == (None, [None, None])
    assert sorted(trace.launch for trace in report.traces) == [0, 1]
    logs = LogDirectory(tmp_path)
    assert [len(launch.members) for launch in logs.launches(logs.scan())] == [1, 1]


def test_named_ranks_whose_collectives_do_not_match_are_no_job(tmp_path):
    for rank, collectives in [(8, 1), (16, 2)]:
        program = Program()
        for _ in program.steps():
            for _ in range(collectives):
                program.kernel(2, "ncclDevKernel_AllReduce_Sum_f32_RING_LL")
        program.write(tmp_path / f"lora_rank{rank}.json")
    report = analyze_paths([tmp_path], workers=1).report
    assert (report.job, [trace.rank for trace in report.traces]) == (None, [None, None])


def test_todays_launch_comes_first_with_its_date_in_every_format(tmp_path):
    for pid, day, host_ms in [(4100, 0, 8), (5200, 1, 0.1)]:
        start = (TODAY + day * DAY) * SECOND
        item_loop(host_ms, baseTimeNanoseconds=start).write(tmp_path / f"gpu1_{pid}.{start}.pt.trace.json")
    analysis = analyze_paths([tmp_path], workers=1)
    assert [(each.launch, each.recorded_at[:10]) for each in analysis.report.traces] == [
        (0, "2023-11-14"),
        (1, "2023-11-15"),
    ]
    assert traces_by_interest(analysis.report) == [1, 0]
    for name in ("text", "markdown"):
        today, _, yesterday = render(analysis, name).partition("4100.17")
        assert ("2023-11-1" in today, "stops to wait" in today, "stops to wait" in yesterday) == (True, False, True)


def test_two_jobs_are_reported_apart_in_every_format(traces, tmp_path):
    shutil.copytree(traces / "ddp_straggler", tmp_path / "before")
    write_job(tmp_path / "after", 4, lambda program, *_: program.kernel(10), start_ms=4 * 10**12 - 10**11)
    analysis = analyze_paths([tmp_path], workers=1)
    after, before = analysis.report.jobs
    assert (before.straggler_ranks, after.straggler_ranks) == ([2], [])
    assert {analysis.report.traces[rank.trace].launch for rank in before.ranks} == {0}
    assert analysis.of_job(1).report.job == analyze_paths([tmp_path / "before"], workers=1).report.job
    alone = analyze_paths([tmp_path / "after"], workers=1).report
    assert diff_reports(alone, analysis.report) == diff_reports(alone, alone)
    for name in ("text", "markdown"):
        later, _, earlier = render(analysis, name).partition("before, 20")
        assert ("after, 2093" in later, "Rank 2 is late" in later, "Rank 2 is late" in earlier) == (True, False, True)


def test_a_quick_scan_agrees_with_the_reader_on_real_ranks(traces):
    for path in find_traces([traces / "ddp_straggler"]):
        seen, trace = quick_scan(path).member, read_trace(path)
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
        assert quick_scan(str(path)).is_whole == (size == len(content)), size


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
