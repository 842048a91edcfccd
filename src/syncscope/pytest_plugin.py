"""The `sync_budget` marker and fixture. Every pytest run loads this module, so all else is imported on use."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path

import pytest

_NAME = "sync_budget"


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", f"{_NAME}(max_syncs=0): fail the test if the host waits for the GPU more often; skip it with no GPU"
    )


@pytest.fixture
def sync_budget(pytestconfig: pytest.Config) -> Callable[..., AbstractContextManager[None]]:
    """`with sync_budget(max_syncs=0):` fails the test if the host waits for the GPU more often in the block."""
    _skip_without_gpu()
    return partial(_budget, pytestconfig.rootpath)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if marker := item.get_closest_marker(_NAME):
            item.runtest = partial(_run_within_budget, item.runtest, item.config.rootpath, marker)  # type: ignore[method-assign]


def pytest_runtest_setup(item: pytest.Item) -> None:
    # Before the test's own fixtures, which may need the GPU.
    if item.get_closest_marker(_NAME) or _NAME in getattr(item, "fixturenames", ()):
        _skip_without_gpu()


def _skip_without_gpu() -> None:
    torch = pytest.importorskip("torch", reason=f"{_NAME} needs torch")
    if not torch.cuda.is_available():
        pytest.skip(f"{_NAME} needs a CUDA or ROCm GPU")


def _run_within_budget(run: Callable[[], None], root: Path, marker: pytest.Mark) -> None:
    with _budget(root, *marker.args, **marker.kwargs):
        run()


@contextmanager
def _budget(root: Path, /, max_syncs: int = 0) -> Iterator[None]:
    from syncscope.inside.recorder.recorder import Recorder
    from syncscope.inside.recorder.settings import Settings

    if not isinstance(max_syncs, int) or max_syncs < 0:
        pytest.fail(f"{_NAME}: max_syncs must be a whole number of at least 0, not {max_syncs!r}", pytrace=False)
    directory = Path(tempfile.mkdtemp(prefix="syncscope-"))
    told: list[str] = []
    failure = None
    try:
        recorder = Recorder(Settings(directory, steps=None), told.append)
        recorder.start()
        try:
            yield
            ended_early = recorder.over
        finally:
            recorder.finish()
        if ended_early or recorder.path is None:
            pytest.fail(f"{_NAME} {'; '.join(told)}", pytrace=False)
        failure = _failure(recorder.path, max_syncs, root)
    finally:
        if failure is None:
            shutil.rmtree(directory, ignore_errors=True)
    if failure is not None:
        pytest.fail(f"{failure}\nFor the full report: syncscope analyze {recorder.path}", pytrace=False)


def _failure(trace: Path, max_syncs: int, root: Path) -> str | None:
    """The recording is one step, so the gate's budget for a step is the budget for the block."""
    import msgspec

    from syncscope.analysis import analyze_paths
    from syncscope.errors import SyncscopeError
    from syncscope.gate.check import check_report
    from syncscope.gate.settings import Settings, find_settings
    from syncscope.render.text.changes import render_check_text

    try:
        settings = Settings(max_syncs_per_step=max_syncs, accept=find_settings(root).accept)
        result = check_report(analyze_paths([trace], workers=1).report, settings)
    except SyncscopeError as error:
        return str(error)
    if result.outcome == "passed":
        return None
    verdict = "is exceeded" if result.outcome == "failed" else "cannot be judged"
    # The gate's notes are about accepted findings that other tests may have.
    details = render_check_text(msgspec.structs.replace(result, notes=[]))
    return f"{_NAME}({max_syncs}) {verdict}. All that it covers counts as one step.\n{details}"
