import pytest


@pytest.fixture(autouse=True)
def programs_see_no_gpu(monkeypatch):
    """These tests' programs work on the CPU, and `run` would wait for them to use a GPU that is there."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
