from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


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
