"""`bench`, `diff` and `check` in Python. Each result has the fields of the command's JSON, and can render itself."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec

from syncscope import timing
from syncscope.api.report import Report
from syncscope.errors import SyncscopeError
from syncscope.findings import document
from syncscope.findings.bench import Bench
from syncscope.gate.check import check_report
from syncscope.gate.diff import Diff, diff_reports
from syncscope.gate.loading import load_or_analyze
from syncscope.gate.result import GateResult
from syncscope.gate.settings import Settings, find_settings, load_settings
from syncscope.render.bench import render_bench
from syncscope.render.gate_formats import render_check, render_diff
from syncscope.running import Command
from syncscope.timing.versions import version_named

_Path = str | os.PathLike[str]
_Recording = Report | _Path | Iterable[_Path]


class BenchResult(Bench):
    def render(self, format: str = "text") -> str:
        return render_bench(self, format)

    def __repr__(self) -> str:
        return self.render()


class DiffResult(Diff):
    def render(self, format: str = "text") -> str:
        return render_diff(self, format)

    def __repr__(self) -> str:
        return self.render()


class CheckResult(GateResult, dict=True):
    """True only if the gate passed, so that `assert syncscope.check(...)` means what it says."""

    def render(self, format: str = "text") -> str:
        return render_check(self, vars(self)["_report"], format)

    def __bool__(self) -> bool:
        return self.outcome == "passed"

    def __repr__(self) -> str:
        return self.render()


def bench(
    before: _Path,
    after: _Path | None = None,
    args: Sequence[object] = (),
    *,
    before_args: Sequence[object] = (),
    after_args: Sequence[object] = (),
    before_env: Mapping[str, object] | None = None,
    after_env: Mapping[str, object] | None = None,
    module: bool = False,
    budget: float | None = None,
    precision: float = timing.Settings.precision,
    max_slowdown: float | None = None,
    steps: int | None = None,
    step_on: str = "auto",
    timeout: float = timing.Settings.timeout,
    seed: bool = True,
    write_checkpoints: bool = False,
) -> BenchResult:
    """Time two scripts or commands against each other, as `syncscope bench` does. `after` defaults to `before`.

    Raises SyncscopeError, with the script's own error, if one crashes or hangs. Ctrl-C after the first round returns
    what there is.
    """
    if any(isinstance(each, str) for each in (args, before_args, after_args)):
        raise SyncscopeError("give arguments as a list, such as ['--epochs', 3]")

    def version(script: _Path, own: Sequence[object], variables: Mapping[str, object] | None) -> Command:
        texts = {name: str(value) for name, value in (variables or {}).items()}
        return version_named(os.fspath(script), [str(each) for each in (*args, *own)], texts, module)

    settings = timing.Settings(budget, precision, steps, step_on, timeout, max_slowdown, seed, not write_checkpoints)
    old, new = (
        version(before, before_args, before_env),
        version(before if after is None else after, after_args, after_env),
    )
    return BenchResult(**msgspec.structs.asdict(timing.compare(old, new, settings)))


def diff(before: _Recording, after: _Recording) -> DiffResult:
    """What a change did. Each side is a trace, a folder of ranks, a saved JSON report or what `analyze` returned."""
    return DiffResult(**msgspec.structs.asdict(diff_reports(_document(before), _document(after))))


def check(
    path: _Recording,
    *,
    baseline: _Recording | None = None,
    max_syncs_per_step: float | None = None,
    max_predicted_loss: float | None = None,
    max_gpu_idle_share: float | None = None,
    allow_missing_ranks: bool | None = None,
    config: _Path | None = None,
) -> CheckResult:
    """The gate, as `syncscope check`: arguments override [tool.syncscope] of `config` or of pyproject.toml."""
    settings = find_settings(Path.cwd()) if config is None else load_settings(Path(config))
    given = {
        "max-syncs-per-step": max_syncs_per_step,
        "max-predicted-loss": max_predicted_loss,
        "max-gpu-idle-share": max_gpu_idle_share,
        "allow-missing-ranks": allow_missing_ranks,
    }
    table = msgspec.to_builtins(settings) | {key: value for key, value in given.items() if value is not None}
    try:
        settings = msgspec.convert(table, Settings)
    except msgspec.ValidationError as error:
        cause, _, key = str(error).rpartition(" - at `$.")
        raise SyncscopeError(f"{key.rstrip('`').replace('-', '_')}: {cause}") from None
    baseline = settings.baseline if baseline is None else baseline
    named = [] if isinstance(path, Report) else _paths(path)
    report = _document(named or path)
    judged = check_report(report, settings, None if baseline is None else _document(baseline), named)
    result = CheckResult(**msgspec.structs.asdict(judged))
    vars(result)["_report"] = report  # As a field, it would be in the JSON.
    return result


def _document(recording: _Recording) -> document.Report:
    if isinstance(recording, Report):
        return document.Report(
            traces=recording.traces, job=recording.job, other_jobs=recording.other_jobs, warnings=recording.warnings
        )
    return load_or_analyze(_paths(recording))


def _paths(given: _Path | Iterable[_Path]) -> list[str]:
    paths = [os.fspath(each) for each in ([given] if isinstance(given, str | os.PathLike) else given)]
    if not paths or not all(paths):
        raise SyncscopeError("a path is empty")
    return paths
