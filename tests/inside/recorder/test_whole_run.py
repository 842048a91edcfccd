"""The watch over a whole run, from the loop to the facts. The steps' clock is simulated."""

import gc
import gzip
import time
import warnings
import zlib

import pytest
from inside.recorder.loops import add, record, step_names, warn_of_sync
from programs import content_of, only_trace, report_of

import syncscope
from syncscope.graph.long_run.whole_run import whole_run
from syncscope.read import read_trace

torch = pytest.importorskip("torch")

MS = 1_000_000


@pytest.fixture
def clock(monkeypatch):
    now = [0]
    monkeypatch.setattr("syncscope.inside.step_timer.perf_counter_ns", lambda: now[0])
    monkeypatch.setattr("syncscope.inside.recorder.window.perf_counter_ns", lambda: now[0])
    return now


@pytest.fixture
def watch(tmp_path, clock):
    """Runs a loop whose step returns its time in milliseconds, or None for 10."""

    def run(step, loops, **options):
        with syncscope.capture(tmp_path, **options) as recording:
            for number in range(loops):
                add()
                clock[0] += round((step(number) or 10) * MS)
                recording.step()
        assert recording.path == only_trace(tmp_path)
        facts = whole_run(read_trace(recording.path).recording)
        assert not facts or step_names(recording.path) == sorted(f"ProfilerStep#{each}" for each in facts.window)
        return facts

    return run


def test_an_even_run_keeps_its_first_window(watch):
    run = watch(lambda _: 10, 100)
    assert run.window == range(7, 12)
    assert (run.steps, run.mean_step_ns, run.median_step_ns) == (92, 10 * MS, 10 * MS)  # Less 2 skipped, 6 profiled
    assert [point.first_step for point in run.series] == [*range(2, 6), *range(12, 100)]
    assert (run.period, run.stalls, run.syncs, run.warm_up_steps) == (None, (), (), 0)


def test_a_warm_up_is_waited_out(watch, tmp_path):
    run = watch(lambda step: 60 if step < 32 else 15, 100)
    assert run.window.start > 32
    assert (len(run.window), run.warm_up_steps, run.median_step_ns) == (5, 32, 15 * MS)
    assert set(read_trace(only_trace(tmp_path)).recording.unprofiled_step_ns[-8:]) == {15 * MS}


@pytest.mark.parametrize(("later_ms", "timed_ms", "flagged"), [(12, 10, False), (8, 8, True), (25, 25, True)])
def test_a_later_window_keeps_the_timings_from_before_any_profiler_while_they_hold(
    watch, tmp_path, later_ms, timed_ms, flagged
):
    assert watch(lambda step: 90 if step % 16 == 0 else 10 if step < 12 else later_ms, 100).slow_in_window
    recording = read_trace(only_trace(tmp_path)).recording
    assert (recording.unprofiled_step_ns[-1], recording.timed_after_profiler) == (timed_ms * MS, flagged)


def test_a_run_that_ends_in_its_warm_up_still_has_a_trace(watch):
    assert watch(lambda step: 100 - step * 2, 45).window == range(7, 12)


def test_a_later_window_that_is_cut_short_leaves_the_first(watch):
    assert watch(lambda step: 60 if step < 32 else 15, 52).window == range(7, 12)


@pytest.mark.parametrize("option", [{"skip": 2}, {"timed": 4}, {"steps": 5}])
def test_a_chosen_window_stays(watch, option):
    run = watch(lambda step: 60 if step < 32 else 15, 100, **option)
    assert (run.window, run.steps) == (range(7, 12), 92)


def test_the_watch_can_be_switched_off(watch, tmp_path):
    assert watch(lambda step: 60 if step < 32 else 15, 100, whole_run=False) is None
    assert read_trace(only_trace(tmp_path)).recording.unprofiled_step_ns == (60 * MS,) * 4


def test_one_window_holds_a_slow_kind_of_step_and_the_usual_one(watch, tmp_path):
    run = watch(lambda step: 90 if step % 16 == 0 else 10, 100)
    assert (run.period, run.window, run.slow_in_window) == (16, range(60, 66), (64,))
    assert run.median_step_ns == 10 * MS
    assert run.mean_step_ns == pytest.approx((85 * 10 + 5 * 80) / 85 * MS)
    assert report_of(tmp_path).steps == 6


def test_a_costlier_kind_that_shows_later_takes_the_window(watch):
    run = watch(lambda step: 1000 if step % 70 == 0 else 20 if step % 15 == 0 else 10, 300)
    assert 280 in run.slow_in_window


def test_a_stall_too_long_to_profile_is_left_out_of_the_window(watch):
    run = watch(lambda step: 9000 if step % 16 == 0 else 10, 100)
    assert (run.period, run.window) == (16, range(7, 12))


def test_a_rare_sync_is_counted_and_recorded(watch):
    def step(number):
        warn_of_sync()
        if number == 3:
            torch.cuda.Event.synchronize(None)
        if number % 20 == 0:
            warnings.warn("called a synchronizing", stacklevel=1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cuda.Event, "synchronize", lambda _: time.sleep(0.002))
        run = watch(step, 102)
    usual, rare, once = run.syncs
    assert (usual.count_per_step, usual.period, usual.window_count_per_step) == (1, None, 1)
    assert (rare.count_per_step, rare.period, rare.recurs, rare.in_window) == (0.05, 20, True, True)
    assert (once.location.function, once.recurs, once.in_window) == ("step", False, False)
    assert once.blocked_ns_per_step * run.steps >= 2 * MS
    assert (run.period, 80 in run.window) == (20, True)


def test_syncs_after_the_last_step_do_not_count(tmp_path):
    with syncscope.capture(tmp_path) as recording:
        for _ in range(14):
            recording.step()
        warn_of_sync()
    assert whole_run(read_trace(recording.path).recording).syncs == ()


def test_many_syncs_are_counted_in_a_share_of_the_steps(watch, tmp_path):
    [sync] = watch(lambda _: [warn_of_sync() for _ in range(50)] and None, 600).syncs
    assert sync.count_per_step == 50
    assert 128 < read_trace(only_trace(tmp_path)).recording.run.counted_steps < 300


class SlowToPickle:
    def __reduce__(self):
        time.sleep(0.05)
        return int, ()


class SlowModel(torch.nn.Module):
    def forward(self):
        time.sleep(0.05)


class SlowSampler(torch.utils.data.Sampler):
    def __iter__(self):
        time.sleep(0.05)
        return iter([0])


def evaluate():
    SlowModel()()


def make_garbage():
    class Finalized:
        def __del__(self):
            time.sleep(0.05)

    cycle = Finalized()
    cycle.itself = cycle


STALLS = {}
STALLS["checkpoint"] = lambda path: torch.save(SlowToPickle(), path)
STALLS["evaluation"] = lambda _: evaluate()
STALLS["inference"] = lambda _: SlowModel()()
STALLS["loader-restart"] = lambda _: iter(torch.utils.data.DataLoader([0], batch_sampler=SlowSampler()))
STALLS["logging"] = lambda _: print(time.sleep(0.05))
STALLS["garbage-collection"] = lambda _: (make_garbage(), gc.collect(0))
STALLS["other"] = lambda _: time.sleep(0.05)


@pytest.mark.parametrize("kind", STALLS)
def test_a_stall_has_its_kind_line_period_and_share(watch, tmp_path_factory, kind):
    file = tmp_path_factory.mktemp("model") / "model.pt"

    def step(number):
        time.sleep(0.001)
        if number % 16 == 15:
            STALLS[kind](file)
            return 51
        return 1

    run = watch(step, 82, steps=5)
    stall = run.stalls[0]
    line = evaluate.__code__.co_firstlineno + 1 if kind == "evaluation" else STALLS[kind].__code__.co_firstlineno
    assert (stall.kind, stall.location.line, stall.period, stall.count) == (kind, line, 16, 5)
    assert run.slow_share == pytest.approx(5 * 50 / (74 + 5 * 50))
    assert run.slow_share / 2 < stall.share <= run.slow_share
    assert not stall.in_window


def test_memory_and_file_stay_bounded(watch, tmp_path):
    run = watch(lambda step: 30 if step % 10 == 0 else 10 + step % 7 / 10, 20_000, steps=5)
    stored = content_of(only_trace(tmp_path))["syncscope"]["run"]
    assert run.steps == sum(point.steps for point in run.series) == 19_992
    assert 256 <= len(run.series) <= 512
    assert (len(stored["slow"]["latest"]), stored["slow"]["count"]) == (128, 1998)
    assert run.median_step_ns == pytest.approx(10.3 * MS, rel=0.005)
    assert (run.period, run.series[-1].longest_ns) == (10, 30 * MS)


def test_the_file_is_one_gzip_member_after_every_save(tmp_path):
    path = record(tmp_path, loops=20)
    inflater = zlib.decompressobj(wbits=31)
    assert inflater.decompress(path.read_bytes()) == gzip.decompress(path.read_bytes())
    assert (inflater.eof, inflater.unused_data) == (True, b"")
    assert content_of(path)["syncscope"]["run"]["end_step"] == 20


def test_a_trace_that_was_moved_away_is_not_written_again(tmp_path):
    with syncscope.capture(tmp_path / "out") as recording:
        for _ in range(14):
            recording.step()
        recording.path.rename(tmp_path / "kept.json.gz")
    assert list((tmp_path / "out").iterdir()) == []
    assert report_of(tmp_path / "kept.json.gz").steps == 5


@pytest.mark.parametrize(
    ("step_ms", "last"), [(lambda _: 10, 64), (lambda step: 90 if step % 30 == 0 else 10, 128)], ids=["even", "stalls"]
)
def test_a_recorder_that_may_stop_does_so_once_it_has_seen_enough(tmp_path, clock, step_ms, last):
    from syncscope.inside.recorder.recorder import Recorder
    from syncscope.inside.recorder.settings import Settings

    recorder, step = Recorder(Settings(tmp_path, adapts=True, stop=True)), 0
    recorder.start()
    while not recorder.over:
        clock[0] += step_ms(step) * MS
        recorder.step()
        step += 1
    assert step == last
    assert whole_run(read_trace(recorder.path).recording).slow_in_window == (() if last == 64 else (120,))
