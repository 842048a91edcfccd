import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent

# The tests run side by side on tiny tensors. torch's threads would spin, and wait for each other's cores.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def traces():
    """The recordings that ship with the project."""
    return ROOT / "traces"


@pytest.fixture(scope="session")
def shared():
    """The larger set of recordings and measured truth beside the checkout."""
    folder = ROOT.parent / "shared"
    if not (folder / "captures").is_dir():
        pytest.skip("needs the recordings in ../shared")
    return folder


@pytest.fixture
def syncscope(tmp_path, monkeypatch):
    """Runs the command in an empty repository."""
    from click.testing import CliRunner

    from syncscope.cli import main

    (tmp_path / ".git").mkdir()
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="session")
def two_sites(traces):
    return lambda variant: traces / "two_sites" / f"{variant}.pt.trace.json.gz"
