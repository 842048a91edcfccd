import json

import pytest
from click.testing import CliRunner

import syncscope
from syncscope.cli import main


@pytest.fixture
def pair(traces, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return [next((traces / "loss_item").glob(f"{side}.pt.trace.json*")) for side in ("before", "after")]


def output_of(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments))).stdout_bytes.decode()


@pytest.mark.parametrize("format", ["text", "json", "markdown", "csv"])
def test_diff_is_the_commands(pair, format):
    before, after = pair
    assert syncscope.diff(syncscope.analyze(before), after).render(format) == output_of(
        "diff", *pair, "--format", format
    )


@pytest.mark.parametrize("format", ["text", "json", "markdown", "sarif", "junit", "csv"])
def test_check_is_the_commands(pair, format):
    before, after = pair
    expected = output_of("check", before, "--baseline", after, "--format", format)
    assert syncscope.check(before, baseline=after).render(format) == expected


def test_check_is_true_only_if_it_passed_and_arguments_override_settings(pair, tmp_path):
    before, _ = pair
    assert not syncscope.check(before)
    (tmp_path / "pyproject.toml").write_text("[tool.syncscope]\nmax-syncs-per-step = 50")
    assert syncscope.check(before)
    failed = syncscope.check(before, max_syncs_per_step=0)
    assert failed.outcome == json.loads(failed.render("json"))["outcome"] == "failed"


def test_bad_arguments_are_named(pair):
    for call, message in (
        (lambda: syncscope.check(pair[0], max_gpu_idle_share=20), "max_gpu_idle_share: Expected `float` <= 1"),
        (lambda: syncscope.check(pair[0], baseline=""), "a path is empty"),
        (lambda: syncscope.diff(*pair).render("pdf"), "the formats are text, json"),
        (lambda: syncscope.bench("a.py", "b.py", "--epochs 3"), "as a list"),
    ):
        with pytest.raises(syncscope.SyncscopeError, match=message):
            call()
