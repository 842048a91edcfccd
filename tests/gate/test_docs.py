"""The examples of docs/guides/ci.md."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from gate.made_reports import report, sync

from syncscope.gate.check import check_report
from syncscope.gate.settings import Settings

PAGE = (Path(__file__).parents[2] / "docs/guides/ci.md").read_text(encoding="utf-8")
GITHUB, GITLAB = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint on PATH")
def test_the_workflow_passes_actionlint(tmp_path):
    done = subprocess.run(["actionlint", "-"], input=GITHUB, capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "")


def test_the_workflow_may_upload_from_a_private_repository():
    assert yaml.safe_load(GITHUB)["permissions"] == {"actions": "read", "contents": "read", "security-events": "write"}


@pytest.mark.parametrize(
    ("script", "exit_codes"),
    [
        ("\n".join(step.get("run", "") for step in yaml.safe_load(GITHUB)["jobs"]["gate"]["steps"]), [0, 1, 1]),
        ("\n".join(yaml.safe_load(GITLAB)["syncs"]["script"]), [0, 0, 1]),
    ],
    ids=["github", "gitlab"],
)
def test_the_pipelines_catch_a_new_sync(syncscope, two_sites, script, exit_codes):
    Path("pyproject.toml").write_text(re.search(r"```toml\n(.*?)```", PAGE, re.DOTALL)[1])
    syncscope("analyze", two_sites("after"), "--format", "json", "-o", "ci/baseline.json")
    Path("recording").mkdir()
    shutil.copyfile(two_sites("before"), "recording/worker.pt.trace.json.gz")

    commands = [shlex.split(command) for command in re.findall(r"^syncscope (?!run)([^|\n]*)", script, re.MULTILINE)]
    assert [syncscope(*command).exit_code for command in commands] == exit_codes
    assert all(Path(command[-1]).stat().st_size for command in commands)


@pytest.mark.parametrize(
    ("count", "steps", "outcome"), [(1, 3, "passed"), (7, 20, "passed"), (2, 5, "failed"), (8, 20, "failed")]
)
def test_the_room_for_an_occasional_sync(count, steps, outcome):
    now = report(sync(counts=[1] * count + [0] * (steps - count)), steps=steps)
    assert check_report(now, Settings(), report(sync(counts=(0, 0, 1, 0, 0)))).outcome == outcome
