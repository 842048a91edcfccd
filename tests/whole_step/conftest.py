import pytest


@pytest.fixture(params=["cpu", "cuda"])
def device(request, monkeypatch):
    """Sets the helper up afresh: on the CPU with simulated graphs, and on a GPU with real ones."""
    torch = pytest.importorskip("torch")
    from whole_step.simulated_cuda import CUDA

    from syncscope.fixes.whole_step import cuda_graph

    if request.param == "cpu":
        monkeypatch.setattr(cuda_graph, "cuda", CUDA)
        monkeypatch.setattr(cuda_graph, "_GPU", "cpu")
    elif not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    monkeypatch.setattr(cuda_graph, "STEPS", {})
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)
    return request.param
