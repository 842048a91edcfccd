import os
import sys

import pytest

from syncscope import running


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A project with a neighbour, a home and a temporary folder of its own."""
    for name in ("user/project", "user/results", "home", "tmp"):
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "user/project")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    for name in ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "TORCHINDUCTOR_CACHE_DIR", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("tempfile.tempdir", None)
    return tmp_path / "user/project"


@pytest.fixture(params=["overlay", "copy"])
def route(request, project, monkeypatch):
    monkeypatch.setenv("SYNCSCOPE_WORKSPACE", request.param)
    try:
        with running.start(running.Command((sys.executable, "-V"))):
            pass
    except running.WorkspaceError as error:
        if "SYNCSCOPE_TEST_ALL_ROUTES" in os.environ:
            raise
        pytest.skip(str(error))
    return request.param
