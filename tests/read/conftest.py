import itertools

import pytest
from read.tiny import document, recording

from syncscope.read import read_trace
from syncscope.read.decoding import pieces
from syncscope.read.files import unpack


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Reads bytes, or a list of events, through a file."""
    folder, numbers = tmp_path_factory.mktemp("read"), itertools.count()

    def read(given, **metadata):
        path = folder / f"{next(numbers)}.json"
        path.write_bytes(given if isinstance(given, bytes) else document(given, **metadata))
        try:
            return read_trace(path)
        finally:
            path.unlink()

    return read


@pytest.fixture(scope="session")
def raw(traces):
    """The text of a real trace with stacks, copies and sync records."""
    return recording(traces)


@pytest.fixture(scope="session")
def clean(read, raw):
    return read(raw)


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a small file cross as many seams as a large one."""
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1500)
    monkeypatch.setattr(unpack, "BLOCK_BYTES", 999)
