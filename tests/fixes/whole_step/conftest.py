import random

import numpy as np
import pytest


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """Sets the helper up afresh: on the CPU with simulated graphs, and on a GPU with real ones."""
    torch = pytest.importorskip("torch")
    from fixes.whole_step.simulated_cuda import CUDA

    from syncscope.fixes.whole_step import cuda_graph

    if request.param == "cpu":
        monkeypatch.setattr(cuda_graph, "cuda", CUDA)
        monkeypatch.setattr(cuda_graph, "_GPU", "cpu")
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setattr(cuda_graph, "STEPS", {})
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return request.param


@pytest.fixture
def agrees(device, monkeypatch):
    """Runs a program both ways, and gives the helper's account of its first graphed function."""
    import torch
    from fixes.whole_step.small_training import Training

    from syncscope.fixes.whole_step import cuda_graph

    def compare(program, *, close=False):
        results = []
        for is_on in "01":
            monkeypatch.setenv("CUDA_GRAPH", is_on)
            for seed in (torch.manual_seed, random.seed, np.random.seed):
                seed(0)
            results.append(program(Training(device)))
        torch.testing.assert_close(results[1], results[0], **({} if close else {"rtol": 0, "atol": 0}))
        step = next(iter(cuda_graph.STEPS.values()))
        print(f"{step.replays} replays in {step.calls} calls: {step.reason}")
        return step

    return compare
