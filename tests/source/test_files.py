import os

import pytest

from syncscope.errors import FileError
from syncscope.source.files import read_source, write_edits


@pytest.fixture
def original(tmp_path):
    texts = {tmp_path / "train.py": "a = 1\n", tmp_path / "base.yaml": "n: 1\n"}
    for path, text in texts.items():
        path.write_text(text)
    return texts


def on_disk(folder):
    return {path: path.read_text() for path in folder.iterdir()}


def test_all_files_are_written(original, tmp_path):
    edited = {path: f"{text}# New\n" for path, text in original.items()} | {tmp_path / "helper.py": ""}
    write_edits(original, edited)
    assert on_disk(tmp_path) == edited


def test_none_is_if_one_has_changed(original, tmp_path):
    (tmp_path / "base.yaml").write_text("n: 2\n")
    before = on_disk(tmp_path)
    with pytest.raises(FileError, match=r"base\.yaml.*changed meanwhile"):
        write_edits(original, dict.fromkeys(original, ""))
    assert on_disk(tmp_path) == before


def test_none_is_if_one_is_read_only(original, tmp_path):
    (tmp_path / "base.yaml").chmod(0o444)
    with pytest.raises(FileError, match=r"base\.yaml.*read-only"):
        write_edits(original, dict.fromkeys(original, ""))
    assert on_disk(tmp_path) == original


def test_those_that_were_written_are_put_back_after_a_failure(original, tmp_path, monkeypatch):
    replace = os.replace

    def failing(source, target):
        if str(target).endswith("train.py"):
            raise OSError(28, "No space left on device")
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises(FileError, match=r"train\.py"):
        write_edits(original, dict.fromkeys([*original, tmp_path / "helper.py"], ""))
    assert on_disk(tmp_path) == original


def test_source_in_another_encoding_is_refused(tmp_path):
    (tmp_path / "old.py").write_bytes("# coding: latin-1\nx = 'é'\n".encode("latin-1"))
    with pytest.raises(FileError, match="UTF-8"):
        read_source(tmp_path / "old.py")
