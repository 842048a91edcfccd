"""What a graph cannot hold, or has no memory for, runs eagerly and loses nothing."""

import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from syncscope.fixes.whole_step import cuda_graph  # noqa: E402
from syncscope.fixes.whole_step.cuda_graph import graphed  # noqa: E402


def test_a_sparse_tensor_is_named_as_the_obstacle(agrees):
    def program(t):
        mix = torch.eye(6, device=t.device).to_sparse()
        return t.run(6, loss=lambda x: t.loss(mix @ x))

    assert "sparse tensor" in agrees(program).reason


def test_a_backward_pass_that_begins_outside_is_not_lost(agrees):
    def program(t):
        for _ in range(10):
            graphed(t.loss.__func__)(t, t.batch()).backward()
        return t.results()

    assert agrees(program).replays == 0


def test_a_backward_pass_that_ends_outside_is_not_lost(agrees):
    def program(t):
        first = nn.Linear(4, 4).to(t.device)
        return t.run(10, batch=lambda _: first(t.batch())), first.weight.grad

    assert agrees(program).replays == 0


def _out_of_memory(x):
    raise torch.OutOfMemoryError("CUDA out of memory")


@pytest.mark.parametrize("failure", [torch.nonzero, _out_of_memory])
def test_a_failed_capture_loses_nothing_and_is_told_once(agrees, capsys, failure):
    def program(t):
        def loss(x):
            t.model[0].requires_grad_(False)
            value = t.loss(x)
            if torch._C._cuda_isCurrentStreamCapturing() if x.is_cuda else _is_simulated_capture():
                failure(x)
            t.model[0].requires_grad_(True)
            return value

        return t.run(12, loss=loss)

    assert agrees(program).replays == 0
    assert capsys.readouterr().err.count("runs eagerly: the capture failed at ") == 1


def _is_simulated_capture():
    return type(torch.utils._python_dispatch._get_current_dispatch_mode()).__name__ == "Graph"


def test_a_graph_outlives_one_that_is_dropped(agrees, monkeypatch):
    monkeypatch.setattr(cuda_graph, "MAX_IDLE_CALLS", 5)

    def program(t):
        t.use(nn.Sequential(nn.Linear(4, 512), nn.Linear(512, 1)))
        return t.run(before=lambda _: torch.cuda.empty_cache(), batch=lambda step: t.batch(8 if step < 7 else 4096))

    assert len(agrees(program).graphs) == 1


def test_graphs_that_would_crowd_out_an_eager_step_are_given_up(agrees, monkeypatch):
    monkeypatch.setattr(cuda_graph, "MAX_MEMORY", 0)
    step = agrees(lambda t: t.run(10))
    assert step.replays == 0
    assert "too little memory" in step.reason
