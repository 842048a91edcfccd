import copy
import gc
import os
import pickle
import signal
import threading
import time
import warnings

import pytest
from inside.recorder.loops import record, sites_of, step_names, warn_of_sync
from programs import content_of, only_trace, report_of

import syncscope
from syncscope.read import read_trace

torch = pytest.importorskip("torch")


def test_the_first_window(tmp_path, capsys):
    path = record(tmp_path / "new" / "out", loops=20)
    assert path == only_trace(tmp_path / "new" / "out")
    assert path.name.endswith(".pt.trace.json.gz")
    assert step_names(path) == sorted(f"ProfilerStep#{number}" for number in range(7, 12))
    assert report_of(path).steps == 5
    assert "recorded 5 steps" in capsys.readouterr().err


def test_without_a_gpu_it_says_what_is_missing(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert not report_of(record(tmp_path)).shows_syncs
    assert "cannot show syncs" in capsys.readouterr().err


def test_a_short_loop_keeps_its_whole_steps_only(tmp_path):
    assert step_names(record(tmp_path, loops=9)) == ["ProfilerStep#7", "ProfilerStep#8"]


@pytest.mark.parametrize("loops", [0, 3, 6])
def test_a_loop_that_ends_before_the_window_says_so(tmp_path, capsys, loops):
    assert record(tmp_path, loops=loops) is None
    assert list(tmp_path.iterdir()) == []
    assert f"ended after {loops} steps" in capsys.readouterr().err
    assert record(tmp_path) is not None


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_an_exception_keeps_the_trace(tmp_path, error):
    with pytest.raises(error), syncscope.capture(tmp_path, skip=0, timed=0) as recording:
        for _ in range(3):
            torch.ones(2)
            recording.step()
        raise error
    assert len(step_names(only_trace(tmp_path))) == 2


def test_ctrl_c_waits_for_the_file(tmp_path, monkeypatch):
    export = torch.profiler.profile.export_chrome_trace

    def interrupted_export(profiler, path):
        signal.raise_signal(signal.SIGINT)
        export(profiler, path)

    monkeypatch.setattr(torch.profiler.profile, "export_chrome_trace", interrupted_export)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        record(tmp_path)
    signal.signal(signal.SIGINT, previous)
    assert len(step_names(only_trace(tmp_path))) == 5


def test_steps_are_timed_before_the_profiler_attaches(tmp_path):
    timed = read_trace(record(tmp_path, lambda: time.sleep(0.002), timed=3)).recording.unprofiled_step_ns
    assert len(timed) == 3
    assert min(timed) >= 2_000_000


def test_context_holds_only_listed_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_SCALE_LAUNCH_QUEUES", "4x")
    monkeypatch.setenv("CUDA_API_TOKEN", "hunter2")
    path = record(tmp_path)
    recording = read_trace(path).recording
    assert recording.environment["CUDA_SCALE_LAUNCH_QUEUES"] == "4x"
    assert "hunter2" not in str(content_of(path))
    assert recording.intra_op_threads == torch.get_num_threads()
    assert 1 <= recording.usable_cores <= os.cpu_count()


def test_too_many_threads_become_a_finding_with_evidence(tmp_path):
    table, usual, threads = torch.ones(1 << 21), torch.get_num_threads(), 4 * os.cpu_count()

    def work():
        end = time.monotonic() + 0.03
        while time.monotonic() < end:
            table.tanh()

    torch.set_num_threads(threads)
    try:
        path = record(tmp_path, work, skip=0, timed=0, loops=6)
    finally:
        torch.set_num_threads(usual)
    if read_trace(path).recording.other_busy_cores is None:
        pytest.skip("this system does not tell its CPU load")
    [finding] = [each for each in report_of(path).findings if each.rule == "cpu-contention"]
    assert finding.evidence["threads"] == threads


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_cpu_limit(tmp_path, files, cores):
    from syncscope.support.cores import quota_cores

    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert quota_cores(tmp_path) == cores


class Gate(torch.nn.Module):
    def forward(self):
        warn_of_sync()  # "quotes" and a \backslash


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gates = torch.nn.ModuleList([Gate(), Gate()])

    def forward(self):
        self.gates[1]()


@pytest.mark.parametrize("native_stacks", [True, False])
def test_a_site_has_calling_lines_text_and_its_module(tmp_path, monkeypatch, native_stacks):
    if not native_stacks:
        monkeypatch.delattr(torch._C._profiler, "gather_traceback")
    [site] = sites_of(tmp_path, net := Net())
    caller, library = site.stack[-2], site.stack[-3]
    assert (caller.file.rpartition("tests/")[2], caller.function) == ("inside/recorder/test_capture.py", "forward")
    assert caller.line == Gate.forward.__code__.co_firstlineno + 1
    assert caller.text == "warn_of_sync()"
    assert library.file == "site-packages/torch/nn/modules/module.py"
    assert site.module == f"{type(net).__name__}.gates.1"
    assert not [frame for frame in site.stack if "syncscope/" in frame.file or "runpy" in frame.file]


def test_the_users_frames_hold_their_whole_statement(tmp_path):
    quiet = torch.no_grad()(warn_of_sync)

    def work():
        if max(
            0,  # A comment
            quiet() or 0,
        ):
            raise AssertionError

    [site] = sites_of(tmp_path, work)
    header, library, call = site.stack[-3:]
    first = work.__code__.co_firstlineno + 1
    assert (header.line, header.statement_line) == (first + 2, first)
    assert header.statement == "        if max(\n            0,  # A comment\n            quiet() or 0,\n        ):"
    assert (call.statement, call.statement_line) == (f"    {call.text}", call.line)
    assert not hasattr(library, "statement")


def test_shapes_and_memory_can_be_switched_on(tmp_path):
    plain = read_trace(record(tmp_path / "plain"))
    full = read_trace(path := record(tmp_path / "full", record_shapes=True, profile_memory=True))
    assert (plain.has_shapes, full.has_shapes) == (False, True)
    assert any(event["name"] == "[memory]" for event in content_of(path)["traceEvents"])


def test_source_text_can_be_left_out(tmp_path):
    [site] = sites_of(tmp_path, Net(), source_text=False)
    assert {frame.text for frame in site.stack} == {None}
    assert "backslash" not in str(content_of(only_trace(tmp_path)))


@pytest.mark.parametrize("action", ["error", "ignore", "always"])
def test_the_programs_warning_filters_neither_see_nor_hide_syncs(tmp_path, action):
    def work():
        with warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter(action)
            warn_of_sync()
        assert seen == []
        with pytest.warns(UserWarning, match="its own"):
            warnings.warn("its own", stacklevel=1)
        assert pickle.loads(pickle.dumps(warnings.filters[0]))[1].match("called a synchronizing")

    assert len(sites_of(tmp_path, work)) == 1


def test_other_threads_have_marks_of_their_own(tmp_path):
    def work():
        thread = threading.Thread(target=warn_of_sync)
        thread.start()
        thread.join()

    [site] = sites_of(tmp_path, work)
    assert site.stack[0].file.startswith("lib/python3.")
    [marked] = [thread for thread in read_trace(only_trace(tmp_path)).recording.threads if thread.marks]
    assert threading.get_native_id() not in marked.ids


def test_only_non_blocking_copies_are_marked(tmp_path):
    def work():
        x = torch.ones(2)
        x.to(torch.float16)
        x.to(torch.float16, non_blocking=True)
        x.copy_(x, True)

    texts = [site.stack[-1].text for site in sites_of(tmp_path, work)]
    assert texts == ["x.to(torch.float16, non_blocking=True)", "x.copy_(x, True)"]


def test_tensor_subclasses_see_the_original_methods(tmp_path):
    original, seen = torch.Tensor.to, []

    class Tagged(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            seen.append(function)
            return super().__torch_function__(function, types, args, kwargs)

    tagged = torch.ones(2).as_subclass(Tagged)
    sites_of(tmp_path, lambda: tagged.to(torch.float16, non_blocking=True))
    assert seen == [original]


@pytest.mark.parametrize("loops", [4, 9, 20])
def test_everything_is_restored(tmp_path, loops):
    from syncscope.inside.recorder.signals import native_handler

    def state():
        profilers = (torch.autograd.profiler.profile, torch.autograd.profiler.emit_nvtx)
        owners = (torch.Tensor, torch.cuda.Event, torch.cuda.Stream, torch._C, *profilers, warnings, threading.Thread)
        handlers = [(signal.getsignal(number), native_handler(number)) for number in (signal.SIGINT, signal.SIGTERM)]
        attributes = [{name: id(value) for name, value in vars(owner).items()} for owner in owners]
        return attributes, list(warnings.filters), handlers, list(gc.callbacks), torch.autograd._profiler_enabled()

    record(tmp_path)  # Imports add filters of their own.
    before = state()
    record(tmp_path, loops=loops)
    assert state() == before


def test_results_are_unchanged(tmp_path):
    def weights(run):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout())
        run(lambda: model(torch.randn(4).to("cpu", non_blocking=True)).sum().backward())
        return copy.deepcopy(model[0].weight.grad)

    assert torch.equal(weights(lambda step: record(tmp_path, step)), weights(lambda step: [step() for _ in range(12)]))


def test_an_older_torch_gets_no_option_that_it_lacks():
    from syncscope.inside.recorder.window import _knows

    assert _knows("enable_cuda_sync_events")
    assert not _knows("of_a_later_torch")


def test_a_torch_without_kineto_is_told(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.autograd, "kineto_available", lambda: False)
    assert record(tmp_path) is None
    assert "without Kineto" in capsys.readouterr().err


def test_a_failed_write_does_not_end_the_program(tmp_path, capsys):
    with syncscope.capture(tmp_path / "out", steps=None) as recording:
        (tmp_path / "out").rmdir()
        (tmp_path / "out").touch()
    assert recording.path is None
    assert "cannot write the trace" in capsys.readouterr().err


def test_misuse_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(syncscope.SyncscopeError, match="cannot write traces there"):
        syncscope.capture(tmp_path / "file" / "out")
    with pytest.raises(syncscope.SyncscopeError, match="steps must be"):
        syncscope.capture(tmp_path, steps=0)
    recording = syncscope.capture(tmp_path)
    with pytest.raises(syncscope.SyncscopeError, match="inside the block"):
        recording.step()
    with recording, pytest.raises(syncscope.SyncscopeError, match="records once"), recording:
        pass


def test_paths_mean_the_same_on_another_machine(tmp_path, monkeypatch):
    from syncscope.inside.recorder import paths

    for repository in ("project", "project/submodule", "other"):
        (tmp_path / repository / ".git").mkdir(parents=True)
    monkeypatch.setattr(paths, "_WORKING_DIRECTORY", tmp_path / "project" / "scripts")
    expected = {
        "project/scripts/train.py": "scripts/train.py",
        "project/submodule/net.py": "submodule/net.py",
        "project/.venv/lib/python3.12/site-packages/timm/vit.py": "site-packages/timm/vit.py",
        "other/src/data.py": "src/data.py",
    }
    assert {file: paths.PortablePaths()[str(tmp_path / file)] for file in expected} == expected
