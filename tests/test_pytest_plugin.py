"""The plugin without a GPU; tests/gpu has the rest."""

from pathlib import Path

import pytest
from programs import python, write_script

from syncscope import pytest_plugin

ZOO = Path(__file__).parent / "recordings" / "sync_zoo.pt.trace.json.gz"


def test_budgets_skip_before_other_fixtures_and_other_tests_import_nothing(tmp_path):
    source = """
        import sys, types, pytest

        def test_other():
            assert not {"torch", "numpy", "msgspec", "syncscope.inside.recorder"} & set(sys.modules)
            sys.modules["torch"] = types.SimpleNamespace(cuda=types.SimpleNamespace(is_available=lambda: False))

        @pytest.fixture
        def on_gpu():
            raise RuntimeError

        @pytest.mark.sync_budget(0)
        def test_marker(on_gpu):
            pass

        def test_fixture(on_gpu, sync_budget):
            pass
    """
    write_script(tmp_path, source, "test_model.py")
    result = python("-m", "pytest", "-rs", "--strict-markers", cwd=tmp_path)
    assert "1 passed, 2 skipped" in result.stdout
    assert "sync_budget needs a CUDA or ROCm GPU" in result.stdout


def test_a_failure_shows_the_offending_lines(tmp_path):
    assert pytest_plugin._failure(ZOO, 100, tmp_path) is None
    failure = pytest_plugin._failure(ZOO, 0, tmp_path)
    assert "tests/gpu/sync_zoo.py:50" in failure
    assert 'big_host.to("cuda", non_blocking=True)' in failure


def test_a_recording_that_cannot_show_syncs_never_passes(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with pytest.raises(pytest.fail.Exception, match="cannot"), pytest_plugin._budget(tmp_path, 5):
        torch.ones(2).sum()


@pytest.mark.parametrize("budget", [-1, 0.5, "none"])
def test_a_bad_budget_is_named(tmp_path, budget):
    pytest.importorskip("torch")
    with pytest.raises(pytest.fail.Exception, match="max_syncs must be"), pytest_plugin._budget(tmp_path, budget):
        pass
