"""Kineto's side is played by a thread. tests/gpu has the real one."""

import os
import sys
import threading
from types import SimpleNamespace

import pytest

pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="CUPTI is detached only on Linux")

from syncscope.inside.recorder import teardown  # noqa: E402


@pytest.mark.parametrize(
    ("cuda", "variables", "is_safe"),
    [
        ("12.6", {}, True),
        ("12.10", {}, True),
        ("12.4", {}, False),
        (None, {}, False),
        ("13.0", {"TEARDOWN_CUPTI": "0"}, False),
        ("13.0", {"DISABLE_CUPTI_LAZY_REINIT": "1"}, False),
    ],
)
def test_cupti_is_detached_only_where_that_is_safe(cuda, variables, is_safe):
    assert teardown.is_safe(cuda, variables) == is_safe


def test_the_program_goes_on_only_once_the_teardown_is_over(monkeypatch):
    called, seen = threading.Event(), []
    monkeypatch.setattr(teardown, "_PATIENCE_SECONDS", 60)
    monkeypatch.setattr(teardown, "cuda", SimpleNamespace(current_stream=lambda: SimpleNamespace(query=called.set)))
    kineto = threading.Thread(target=lambda: called.wait(60) and seen.append(os.environ.get("TEARDOWN_CUPTI")))
    with teardown.detaching():
        kineto.start()
    assert seen == ["1"]
    assert "TEARDOWN_CUPTI" not in os.environ
