import tarfile
from pathlib import Path

import pytest


@pytest.fixture(scope="session", params=["a469a05", "24eae37"])
def released(request):
    """What write_fixtures.py had the release write. Never edit these files."""
    return Path(__file__).parent / request.param


@pytest.fixture
def unpack(released, tmp_path):
    def into_a_folder(name):
        with tarfile.open(released / f"{name}.tar.gz") as archive:
            archive.extractall(tmp_path, filter="data")
        return tmp_path

    return into_a_folder
