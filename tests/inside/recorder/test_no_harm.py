"""Ways in which a recorder could break the program that it records."""

import contextlib
import gc
import signal
import sys
import threading
import types
import warnings

import pytest
from inside.recorder.loops import add, record, sites_of, step_names, warn_of_sync
from programs import report_of

import syncscope
from syncscope.graph.long_run.whole_run import whole_run
from syncscope.read import read_trace

torch = pytest.importorskip("torch")


def scheduled(cycles, **schedule):
    """A profiler that notes how many additions each of its cycles held."""

    def count(profiler):
        cycles.append(sum(event.name == "aten::add" for event in profiler.events()))

    return torch.profiler.profile(schedule=torch.profiler.schedule(**schedule), on_trace_ready=count)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wait", [0, 4, 5, 6, 7, 9, 14])
@pytest.mark.parametrize("begins_first", [True, False])
def test_a_scheduled_profiler_and_the_recorder_both_get_a_trace(tmp_path, wait, begins_first):
    cycles = []
    theirs, ours = scheduled(cycles, wait=wait, warmup=7, active=5, repeat=1), syncscope.capture(tmp_path, steps=5)
    with contextlib.ExitStack() as stack:
        for each in (theirs, ours) if begins_first else (ours, theirs):
            stack.enter_context(each)
        for _ in range(30):
            add()
            ours.step()
            theirs.step()
    assert cycles == [5]
    report = report_of(ours.path)
    assert 1 <= report.steps == len(step_names(ours.path)) <= 5
    # Where their profiler cut our first window short, the steps were timed after a profiler had run.
    codes = [warning.code for warning in report.warnings if warning.code != "timed-after-profiler"]
    assert codes == [each.code for each in report_of(record(tmp_path)).warnings]
    profiled = set(range(max(wait, 2), wait + 12))
    assert profiled <= {step for span in read_trace(ours.path).recording.run.untimed for step in span}


@pytest.mark.filterwarnings("ignore")
def test_a_profiler_that_leaves_no_gap_is_explained(tmp_path, capsys):
    cycles = []
    with scheduled(cycles, wait=1, warmup=1, active=1) as theirs:
        assert record(tmp_path, lambda: (add(), theirs.step()), loops=30) is None
    assert cycles == [1] * 10
    assert "nothing was recorded: the program runs a torch.profiler of its own" in capsys.readouterr().err


def test_it_stays_out_of_the_way_of_a_running_profiler(tmp_path, capsys):
    with torch.profiler.profile() as profiler:
        assert record(tmp_path) is None
    assert "can have only one" in capsys.readouterr().err
    assert sum(event.name == "aten::add" for event in profiler.events()) == 12


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["profiler.profile", "profiler.emit_itt", "profiler_legacy.profile"])
def test_it_gives_way_to_a_later_profiler(tmp_path, name):
    module, _, kind = name.partition(".")
    with syncscope.capture(tmp_path, steps=None) as recording, getattr(getattr(torch.autograd, module), kind)():
        assert recording.path.exists()
        assert torch.autograd._profiler_enabled()


def test_a_profiler_on_another_thread_waits_for_the_end_of_the_step(tmp_path):
    names = []

    def profile():
        with torch.profiler.profile() as profiler:
            add()
        names.extend(event.name for event in profiler.events())

    thread = threading.Thread(target=profile)
    with syncscope.capture(tmp_path, skip=0, timed=0, steps=10_000) as recording:
        recording.step()
        thread.start()
        while thread.is_alive():
            thread.join(0.01)
            recording.step()
    assert "aten::add" in names
    assert step_names(recording.path)


def test_two_recorders_take_turns_and_both_hear_every_sync(tmp_path):
    with syncscope.capture(tmp_path / "outer") as outer:
        inner = record(tmp_path / "inner", lambda: (warn_of_sync(), outer.step()), loops=22)
    for path in (outer.path, inner):
        assert len(step_names(path)) == 5
        assert [sync.count_per_step for sync in whole_run(read_trace(path).recording).syncs] == [pytest.approx(1, 0.1)]


class Tagged(torch.Tensor):
    pass


@pytest.mark.parametrize("kind", [torch.Tensor, Tagged])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.to(torch.float16, non_blocking=True) + 1,
        lambda x: torch.Tensor.to(x, torch.float16) + 1,
        lambda x: torch.Tensor.copy_(x * 2, x).copy_(x, True),
    ],
    ids=["method", "through the class", "in place"],
)
def test_compiled_code_is_neither_broken_nor_compiled_again(tmp_path, kind, function):
    def compilations(run):
        torch._dynamo.reset()
        graphs, sizes = [], iter([2] * 9 + [3] * 6)  # A new size arrives inside the window.
        whole = torch.compile(
            function, backend=lambda graph, _: graphs.append(1) or graph, fullgraph=True, dynamic=False
        )
        run(lambda: whole(torch.ones(next(sizes)).as_subclass(kind)))
        return len(graphs)

    assert compilations(lambda step: record(tmp_path, step, loops=15)) == 2


def test_a_warning_from_outside_pythons_reach_has_its_line_and_is_not_printed(tmp_path, monkeypatch, capfd):
    """No operator warns of a sync on a CPU, so another of torch's C++ warnings stands in."""
    from syncscope.inside.recorder.syncs import hooks

    if not hooks.SYNC_HOOKS.is_quiet:
        pytest.skip("needs Linux")
    monkeypatch.setattr(hooks, "_SYNC_WARNING", "var(): degrees of freedom")

    def work():
        torch.ops.aten.var(torch.ones(1))
        torch.ops.aten.std(torch.ones(1))

    def on_a_thread():
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()

    sites = sites_of(tmp_path, lambda: (work(), on_a_thread()))
    assert [site.stack[-2].text for site in sites] == ["torch.ops.aten.var(torch.ones(1))"] * 2
    printed = capfd.readouterr().err
    assert (printed.count("var(): degrees"), printed.count("std(): degrees")) == (0, 2)
    work()
    assert "var(): degrees" in capfd.readouterr().err


def test_a_sync_that_was_heard_beforehand_ends_with_its_threads_next_wait():
    from syncscope.inside.recorder.syncs.ends import SyncEnds

    def event(name, start, end, thread=1):
        fields = {"name": name, "start_ns": start, "duration_ns": end - start, "device_resource_id": thread}
        return types.SimpleNamespace(**{key: lambda value=value: value for key, value in fields.items()})

    events = [
        *(event(f"syncscope::clock#{number}", time - 1, time + 1) for number, time in enumerate([0, 1_000_000])),
        event("cudaStreamSynchronize", 80_000, 99_000),
        event("cudaStreamSynchronize", 110_000, 120_000, thread=2),
        event("cudaStreamSynchronize", 130_000, 300_000),
    ]
    ends = SyncEnds(types.SimpleNamespace(events=lambda: events), [5_000_000, 6_000_000])
    assert ends.first_after([1], 5_100_000) == 5_302_000
    assert ends.first_after([1], 5_400_000) == 5_400_000


@pytest.mark.parametrize("change", [warnings.resetwarnings, lambda: warnings.simplefilter("error")])
def test_no_change_to_the_filters_lets_a_sync_through(tmp_path, change):
    with warnings.catch_warnings(record=True) as seen:  # From Python 3.14 on, this may be a context of its own.
        assert len(sites_of(tmp_path, lambda: (change(), warn_of_sync(), warnings.simplefilter("ignore")))) == 1
    assert not [each for each in seen if "synchronizing" in str(each.message)]


def test_filters_that_come_back_after_the_recording_hide_nothing(tmp_path):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        sites_of(tmp_path, lambda: seen.append(warnings.filters[0]))
        warnings.filters.insert(0, seen[-1])
        warn_of_sync()
    assert "synchronizing" in str(seen[-1].message)


def test_the_program_keeps_a_sync_debug_mode_of_its_own(tmp_path, monkeypatch):
    real = [0]
    monkeypatch.setattr(torch._C, "_cuda_get_sync_debug_mode", lambda: real[-1], raising=False)
    monkeypatch.setattr(torch._C, "_cuda_set_sync_debug_mode", real.append, raising=False)
    with syncscope.capture(tmp_path, skip=0):
        assert (torch._C._cuda_get_sync_debug_mode(), real[-1]) == (0, 1)
        torch._C._cuda_set_sync_debug_mode(0)
        assert real[-1] == 1
        torch._C._cuda_set_sync_debug_mode(1)
        with pytest.warns(match="synchronizing"):
            warn_of_sync()
        torch._C._cuda_set_sync_debug_mode(2)
    assert real[-1] == 2


@pytest.mark.parametrize("on_a_thread", [False, True])
def test_a_whole_program_is_recorded_from_the_start_of_cuda(monkeypatch, on_a_thread):
    from syncscope.inside.devices import when_cuda_starts

    def start_cuda():
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)

    monkeypatch.setattr(torch.cuda, "_lazy_init", start_cuda)
    acted = []
    when_cuda_starts(lambda: acted.append(threading.current_thread()))
    assert acted == []
    thread = threading.Thread(target=torch.cuda._lazy_init)
    (thread.start(), thread.join()) if on_a_thread else thread.run()
    for _ in range(100):
        threading.Event().wait(0 if acted else 0.01)
    assert (acted, torch.cuda._lazy_init) == ([threading.main_thread()], start_cuda)


def test_a_loop_that_has_not_started_cuda_is_not_profiled(tmp_path, monkeypatch):
    from syncscope.inside.recorder import recorder
    from syncscope.inside.recorder.settings import Settings

    recording = recorder.Recorder(Settings(tmp_path, waits_for_cuda=True))
    recording.start()
    for step in range(40):
        monkeypatch.setattr(recorder, "cuda_is_yet_to_start", lambda step=step: step < 20)
        recording.step()
    recording.finish()
    assert step_names(recording.path)[0] == "ProfilerStep#25"


def test_the_watch_has_no_thread_handler_or_random_number_that_the_program_could_see(tmp_path):
    import random

    def state():
        return threading.enumerate(), signal.getsignal(signal.SIGTERM), random.getstate()

    before = state()
    with syncscope.capture(tmp_path) as recording:
        for _ in range(14):
            recording.step()
        assert state() == before


def test_ctrl_c_during_a_garbage_collection_is_not_lost(tmp_path):
    """Python ignores what its collector's callbacks raise, so they must run no Python."""
    before, calls = list(gc.callbacks), []
    with syncscope.capture(tmp_path, skip=0):
        [ours] = [each for each in gc.callbacks if each not in before]
        sys.setprofile(lambda frame, event, _: calls.append(frame.f_code.co_name) if event == "call" else None)
        ours("start", {})
        ours("stop", {})
        sys.setprofile(None)
    assert calls == []


def test_a_fault_in_the_recorder_ends_only_the_recording(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("syncscope.inside.recorder.whole_run.planner.Planner._decide", lambda *_, **__: 1 / 0)
    assert len(step_names(record(tmp_path, loops=40))) == 5
    assert "stopping early: division by zero" in capsys.readouterr().err
