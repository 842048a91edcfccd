import collections
import functools
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from programs import content_of, only_trace, report_of, run_script

torch = pytest.importorskip("torch")


@pytest.fixture
def find_steps(tmp_path):
    """Runs a program, and returns how often each operator ran in a recorded step."""
    from syncscope.inside.recorder.listener import RecordedSteps
    from syncscope.inside.recorder.recorder import Recorder
    from syncscope.inside.recorder.settings import Settings
    from syncscope.inside.steps import StepFinder

    torch.compiler.reset()  # As in a new process

    def run(program, step_on="auto", stop=False):
        finder = RecordedSteps(StepFinder(step_on), Recorder(Settings(tmp_path, steps=2, stop=stop)), stop and sys.exit)
        try:
            program()
        finally:
            finder.finish()
        if not any(tmp_path.iterdir()):
            return None
        names = collections.Counter(event["name"] for event in content_of(only_trace(tmp_path))["traceEvents"])
        assert sum(name.startswith("ProfilerStep") for name in names) == 2
        return collections.Counter({name: count / 2 for name, count in names.items()})

    return run


def new_optimizer():
    """Of a new class, as in a new process: torch wraps each class's step only once."""

    class Optimizer(torch.optim.Optimizer):
        def step(self):
            torch.ones(1).neg()

    return Optimizer([torch.ones(1)], {})


def batches(count):
    return torch.utils.data.DataLoader(torch.ones(count, 2))


def test_the_optimizer_wins_over_an_evaluation_and_accumulated_batches(find_steps):
    def program():
        model, optimizer = torch.nn.Linear(2, 2), new_optimizer()
        for x in batches(20):
            model(x)
        for index, x in enumerate(batches(40)):
            model(x)
            if index % 3 == 2:
                optimizer.step()

    per_step = find_steps(program)
    assert (per_step["aten::linear"], per_step["aten::neg"]) == (3, 1)


def test_two_optimizers_make_one_step(find_steps):
    def program():
        optimizers = [new_optimizer(), new_optimizer()]
        for optimizer in optimizers * 12:
            optimizer.step()

    assert find_steps(program)["aten::neg"] == 2


def test_an_optimizer_that_replaces_another_goes_on_with_its_loop(find_steps):
    def program():
        kind, fillers = type(new_optimizer()), []
        for _ in range(8):
            optimizer = kind([torch.ones(1)], {})
            for _ in range(2):
                optimizer.step()
            del optimizer
            fillers.append(kind([torch.ones(1)], {}))  # So that the next has another address

    assert find_steps(program)["aten::neg"] == 1


def test_two_loaders_make_one_step_and_win_over_the_forward(find_steps):
    def program():
        model = torch.nn.Linear(2, 2)
        model(torch.ones(2))
        for x, y in zip(batches(12), batches(12), strict=True):
            model(model(x + y))

    assert find_steps(program)["aten::linear"] == 2


def test_the_forward_that_repeats_is_the_step(find_steps):
    def program():
        encoder, decoder = torch.nn.Linear(2, 2), torch.nn.Sequential(*(torch.nn.Linear(2, 2) for _ in range(3)))
        x, activation = encoder(torch.ones(2)), torch.nn.ReLU()
        for _ in range(14):
            x = decoder(x)
            for _ in range(8):
                activation(x)

    assert find_steps(program)["aten::linear"] == 3


def test_the_source_can_be_chosen(find_steps):
    def program():
        model, _ = torch.nn.Linear(2, 2), new_optimizer()
        for x in batches(12):
            model(model(x))

    assert find_steps(program, "forward")["aten::linear"] == 1


def test_an_idle_optimizer_is_explained(find_steps, capsys):
    assert find_steps(lambda: [new_optimizer(), *batches(12)]) is None
    assert "--step-on loader" in capsys.readouterr().err


def test_a_loop_that_is_over_does_not_record_without_bound(find_steps, monkeypatch):
    monkeypatch.setattr("syncscope.inside.recorder.listener._LONGEST_STEP_SECONDS", 0)

    def program():
        optimizer = new_optimizer()
        for _ in range(8):
            optimizer.step()
        assert torch.autograd._profiler_enabled()
        list(batches(2))
        assert not torch.autograd._profiler_enabled()
        raise SystemExit

    with pytest.raises(SystemExit):
        find_steps(program)


def test_training_takes_the_place_of_a_pass_over_the_data(tmp_path):
    from syncscope.inside.recorder.listener import RecordedSteps
    from syncscope.inside.recorder.recorder import Recorder
    from syncscope.inside.recorder.settings import Settings
    from syncscope.inside.steps import StepFinder

    finder = RecordedSteps(StepFinder("auto"), Recorder(Settings(tmp_path, adapts=True)), False)
    list(batches(20))
    optimizer = new_optimizer()
    for _ in range(15):
        optimizer.step()
    list(batches(100))
    finder.finish()
    content = content_of(only_trace(tmp_path))
    assert sum(event["name"] == "aten::neg" for event in content["traceEvents"]) == 5
    assert content["syncscope"]["run"]["end_step"] == 15


@pytest.mark.parametrize("compiled", ["nothing", "the model", "its caller"])
def test_after_the_window_only_the_models_class_is_hooked_and_nothing_compiles_again(find_steps, tmp_path, compiled):
    class Model(torch.nn.Sequential):
        pass

    graphs, plain_call = [], torch.nn.Module.__call__
    compile_whole = functools.partial(torch.compile, backend=lambda graph, _: graphs.append(1) or graph, fullgraph=True)

    def program():
        model = Model(torch.nn.Linear(2, 2))
        called = compile_whole(model) if compiled == "the model" else model
        for _ in range(20):
            called(torch.ones(2))
        assert (torch.nn.Module.__call__ is plain_call) == (compiled != "the model")
        if compiled == "its caller":
            compile_whole(lambda x: model(x))(torch.ones(2))
        torch.fx.symbolic_trace(torch.nn.Sequential(model))(torch.ones(2))

    find_steps(program)
    assert len(graphs) == (compiled != "nothing")
    assert content_of(only_trace(tmp_path))["syncscope"]["run"]["end_step"] >= 20


def test_stop_ends_the_program_and_the_hooks_are_gone(find_steps, tmp_path):
    def hooks():
        iterator = torch.utils.data.dataloader._BaseDataLoaderIter
        return torch.nn.Module.__call__, iterator.__next__, torch.optim.Optimizer.profile_hook_step

    before, seen = hooks(), []
    with pytest.raises(SystemExit) as stopped:
        find_steps(lambda: [torch.nn.Linear(2, 2)(torch.ones(2)), seen.extend(batches(100))], stop=True)
    assert (stopped.value.code, len(seen)) == (0, 8)
    assert only_trace(tmp_path).exists()
    assert hooks() == before


PREPARES = """
import torch

loader = torch.utils.data.DataLoader(torch.ones(200, 2))
mean = sum(x for x in loader) / 200
model = torch.nn.Linear(2, 1)
"""
TRAINS = """
def train():
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x in loader:
        model(x - mean).sum().backward()
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("rest", "source"),
    [(TRAINS + "train()", "optimizer"), (TRAINS + "[model(x) for x in loader]", "loader"), ("", "loader")],
)
def test_stop_waits_out_a_pass_over_the_data_if_training_may_follow(tmp_path, rest, source):
    done = run_script(tmp_path, PREPARES + rest, "--stop")
    assert f"each step ends where the {source} returns" in done.stderr
    names = {event["name"] for event in content_of(only_trace(tmp_path / "out"))["traceEvents"]}
    assert ("aten::linear" in names) == bool(rest)


def test_a_loader_that_was_waited_out_in_vain_is_explained(tmp_path):
    assert "use --step-on loader" in run_script(tmp_path, PREPARES + TRAINS, "--stop").stderr


class Zero:
    """As DeepSpeed's ZeRO does, it steps the real optimizer once for each group, and not at all after an overflow."""

    def __init__(self, groups):
        self.optimizer, self.param_groups = new_optimizer(), [{}] * groups

    def step(self, overflow=False):
        torch.ones(1).abs()
        for _ in () if overflow else self.param_groups:
            self.optimizer.step()


@pytest.mark.parametrize(("groups", "is_scheduled"), [(1, False), (3, False), (3, True)])
def test_a_wrappers_step_is_one_step(find_steps, groups, is_scheduled):
    def program():
        wrapper = Zero(groups)
        if is_scheduled:  # A scheduler puts a step of its own on the instance.
            wrapper.step = functools.partial(Zero.step, wrapper)
        for _ in range(14):
            wrapper.step()

    assert find_steps(program)["aten::neg"] == groups


def test_a_step_that_a_scaler_leaves_out_still_counts(find_steps):
    def program():
        weight, scaler = torch.ones(1, requires_grad=True), torch.amp.GradScaler("cpu")
        optimizer = type("SGD", (torch.optim.SGD,), {})([weight], lr=0.1)
        for step in range(14):
            optimizer.zero_grad()
            scaler.scale(weight.neg().sum() * (torch.inf if step % 2 else 1)).backward()
            scaler.step(optimizer)
            scaler.update()

    per_step = find_steps(program)
    assert (per_step["NegBackward0"], per_step["Optimizer.step#SGD.step"]) == (1, 0.5)


@pytest.mark.parametrize(("threads", "steps"), [(1, 14), (3, 14), (1, 9)])
def test_steps_on_worker_threads(find_steps, tmp_path, threads, steps):
    def program():
        model, workers = torch.nn.Linear(2, 2), [ThreadPoolExecutor(1) for _ in range(threads)]
        for step in range(steps):
            workers[step % threads].submit(model, torch.ones(2)).result()

    assert find_steps(program)["aten::linear"] == 1
    assert report_of(only_trace(tmp_path)).steps == 2


def test_a_window_that_a_finished_thread_left_open_is_kept(tmp_path):
    from syncscope.inside.recorder.listener import RecordedSteps
    from syncscope.inside.recorder.recorder import Recorder
    from syncscope.inside.recorder.settings import Settings
    from syncscope.inside.steps import StepFinder

    finder, model = RecordedSteps(StepFinder("auto"), Recorder(Settings(tmp_path)), None), torch.nn.Linear(2, 2)
    with ThreadPoolExecutor(1) as worker:
        list(worker.map(model, torch.ones(9, 2)))
    finder.finish()
    assert sum(event["name"] == "aten::linear" for event in content_of(only_trace(tmp_path))["traceEvents"]) == 2


def test_a_loader_that_fetches_ahead_on_a_thread_makes_no_steps(find_steps):
    def program():
        model, ahead = torch.nn.Linear(2, 2), iter(batches(60))
        with ThreadPoolExecutor(1) as worker:
            for _ in range(20):
                model(worker.submit(lambda: next(ahead) + next(ahead)).result())

    assert find_steps(program)["aten::linear"] == 1


def test_a_replay_of_a_graph_counts_as_the_calls_that_it_captured(find_steps, monkeypatch):
    class Graph:
        def capture_begin(self): ...
        def capture_end(self): ...
        def replay(self):
            torch.ones(1).cos()

    def program():
        model, graph = torch.nn.Linear(2, 2), Graph()
        graph.capture_begin()
        model(torch.ones(2))
        graph.capture_end()
        for _ in range(20):
            graph.replay()

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    assert find_steps(program)["aten::cos"] == 1
