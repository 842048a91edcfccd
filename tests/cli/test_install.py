"""The package as a user gets it: outside the checkout, with none of the extras."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
TRACE = ROOT / "traces/loss_item/before.pt.trace.json.gz"
# The dependencies come from this environment, so that the test fetches nothing; the extras' packages are hidden.
RUNNER = """
import sys
sys.path.insert(0, sys.argv.pop(1))
sys.modules.update(dict.fromkeys(["torch", "flask", "cheroot", "tensorboard", "xprof", "distributed", "fsspec"]))
import syncscope.cli
assert syncscope.cli.__file__.startswith(sys.path[0])
syncscope.cli.main()
"""


def pip(*arguments):
    command = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", *map(str, arguments)]
    subprocess.run([*command, "--no-deps", "--no-index", "--no-build-isolation"], check=True, capture_output=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(source, tmp_path):
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
        requirement = next(tmp_path.glob("*.whl"))
    elif shutil.which("git") and (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("needs git and a clone")
    pip("install", requirement, "--target", tmp_path / "site")

    def run(*arguments):
        command = [sys.executable, "-c", RUNNER, tmp_path / "site", *arguments]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8")

    assert json.loads(run("analyze", TRACE, "--format", "json").stdout)["traces"][0]["verdict"]["bound"] == "sync"
    assert "<script" in run("analyze", TRACE, "--format", "html").stdout
    for arguments, extra in [
        (["serve", "--data-dir", "data"], "web"),
        (["analyze", TRACE, "--scheduler", "x"], "cluster"),
    ]:
        refused = run(*arguments)
        assert (refused.returncode, f'pip install ".[{extra}]"' in refused.stderr) == (2, True)
