import json
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from fixing.made_findings import analysis_of, finding

from syncscope.cli import main
from syncscope.errors import FileError
from syncscope.fixing.matching import Recorded
from syncscope.fixing.ways import fix_from
from syncscope.source.files import write_edits

ROOT = Path(__file__).resolve().parents[2]
RECORDING = ROOT / "tests/recordings/empty_cache.pt.trace.json.gz"
SCRIPT = "import torch\nfor step in range(3):\n    print('é')\n    torch.cuda.empty_cache()  # sync\n"
REMEDIES = {
    "gpt": ["fused=True", "pin_memory=True", "non_blocking=True"],
    "classify": ["prog_bar=False", "pin_memory=True"],
    "ppo": ["validate_args(False)", "rsample", "fused=True", "torch.as_tensor(np.random", ".mean().detach()"],
    "lora": ["enable_cudnn_sdp(False)", "logging_nan_inf_filter=False", '{"non_blocking": True}'],
    "generate": ['cache_implementation="static"'],
}


def run(*arguments, code=0):
    result = CliRunner().invoke(main, [str(each) for each in arguments])
    assert result.exit_code == code, result.output
    return result


def git_apply(diff):
    subprocess.run(["git", "apply"], input=diff, check=True)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """What RECORDING was made from, in a folder below a repository's root."""
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / "inner/benchmarks").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "inner")
    return Path(shutil.copy(ROOT / "benchmarks/sync_programs.py", "benchmarks"))


def test_the_diff_applies_and_no_file_changes(source):
    before = source.read_text()
    result = run("fix", "--from", RECORDING)
    assert source.read_text() == before
    assert "untimed" in result.stderr
    assert "--unsafe-fixes would also try" in result.stderr
    git_apply(result.stdout_bytes)
    assert source.read_text() == before.replace("        torch.cuda.empty_cache()  # sync\n", "")


def test_apply_writes_what_the_diff_says_and_keeps_the_mode(source):
    source.chmod(0o755)
    before = source.read_text()
    fixed = json.loads(run("fix", "--unsafe-fixes", "--apply", "--format", "json", "--from", RECORDING).stdout)
    assert [bool(edit["gives_up"]) for edit in fixed["attempts"][0]["edits"]] == [False, True]
    assert source.stat().st_mode & 0o777 == 0o755
    subprocess.run(["git", "apply", "-R"], input=fixed["diff"].encode(), check=True)
    assert source.read_text() == before


def test_changed_source_is_refused_and_still_gets_its_report(source):
    source.write_text("# One more line\n" + source.read_text())
    result = run("fix", "--from", RECORDING, code=2)
    assert "sync_programs.py: it no longer matches the recording" in result.stderr
    assert not result.stdout
    assert "Untimed" not in run("analyze", RECORDING).stdout


def test_a_syntax_error_is_named(source):
    source.write_text(source.read_text() + "def broken(:\n")
    result = run("fix", "--apply", "--from", RECORDING, code=2)
    assert "sync_programs.py" in result.stderr
    assert "syntax" in result.stderr.lower()
    assert "empty_cache()  # sync" in source.read_text()


def test_a_read_only_file_is_named_and_left(source):
    before = source.read_text()
    source.chmod(0o444)
    assert "sync_programs.py: it is read-only" in run("fix", "--apply", "--from", RECORDING, code=2).stderr
    assert source.read_text() == before


def test_bad_usage_names_the_next_step(source, monkeypatch):
    assert "--from" in run("fix", code=2).stderr
    assert "no such file" in run("fix", "missing.py", code=2).stderr
    assert "also an input" in run("fix", "-o", source, "--from", RECORDING, code=2).stderr
    source.unlink()
    assert "not in the working directory" in run("fix", "--from", RECORDING, code=2).stderr
    monkeypatch.setitem(sys.modules, "tomlkit", None)
    assert ".[fix]" in run("fix", "--from", RECORDING, code=2).stderr


def test_reports_show_the_edit(source):
    assert "- torch.cuda.empty_cache()  # sync" in run("analyze", RECORDING).stdout
    assert "```diff\n--- a/benchmarks/sync_programs.py" in run("analyze", RECORDING, "--format", "markdown").stdout
    results = json.loads(run("analyze", RECORDING, "--format", "sarif").stdout)["runs"][0]["results"]
    change = next(each for each in results if each["ruleId"] == "allocator-release")["fixes"][0]["artifactChanges"][0]
    assert change["artifactLocation"]["uri"] == "inner/benchmarks/sync_programs.py"
    region = change["replacements"][0]["deletedRegion"]
    removed = source.read_text().splitlines()[region["startLine"] - 1 : region["endLine"] - 1]
    assert removed == ["        torch.cuda.empty_cache()  # sync"]


def test_analyze_imports_the_writers_only_with_the_source_at_hand(tmp_path):
    script = (
        "import sys; from syncscope.cli import main; main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, "analyze", RECORDING], cwd=tmp_path, capture_output=True)
    assert b"syncscope.analysis" in done.stdout.split()
    assert b"syncscope.fixes.writers" not in done.stdout.split()


@pytest.mark.parametrize("name", REMEDIES)
def test_an_older_recording_gets_the_edits_that_need_no_facts(name, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = Path(shutil.copy(shared / f"programs/{name}.py", "."))
    recording = shared / f"programs/recordings/{name}.pt.trace.json.zst"
    by_default = run("fix", "--from", recording).stdout
    assert not any(word in by_default for word in ("compile", "fused", "static", "validate", "sdp"))
    git_apply(run("fix", "--unsafe-fixes", "--from", recording).stdout_bytes)
    assert [remedy for remedy in REMEDIES[name] if remedy not in script.read_text()] == []


def test_the_json_says_which_edits_draw_other_random_numbers(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(shared / "programs/lora.py", ".")
    recording = shared / "programs/recordings/lora.pt.trace.json.zst"
    (attempt,) = json.loads(run("fix", "--unsafe-fixes", "--format", "json", "--from", recording).stdout)["attempts"]
    redraws = {edit["title"]: edit["redraws"] for edit in attempt["edits"]}
    assert redraws["Turn cuDNN's attention off"]
    assert not redraws["Pass logging_nan_inf_filter=False"]


def analysis_for(recorded_as, text=SCRIPT):
    analysis = analysis_of(finding("remove-empty-cache", recorded_as, text))
    analysis.latest = {0: SimpleNamespace(trace=SimpleNamespace(recording=None))}
    return analysis


def files_for(recorded_as, root, text=SCRIPT):
    return list(Recorded.of(analysis_for(recorded_as, text)).locate(root, search=True).values())


@pytest.mark.parametrize("recorded_as", ["/home/someone/work/tools/train.py", r"C:\work\tools\train.py", "train.py"])
def test_another_machines_path_is_found_by_its_tail(recorded_as, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/train.py").write_text(SCRIPT)
    assert files_for(recorded_as, tmp_path) == [tmp_path / "tools/train.py"]


def test_a_line_whose_secret_was_masked_still_matches(tmp_path):
    (tmp_path / "train.py").write_text('log(loss.item(), token="swordfish")  # sync\n')
    assert files_for("train.py", tmp_path, 'log(loss.item(), token="***")  # sync') == [tmp_path / "train.py"]
    with pytest.raises(FileError, match="no longer matches"):
        files_for("train.py", tmp_path, 'log(loss, token="***")  # sync')


def test_nothing_outside_the_project_or_installed_in_it_is_edited(tmp_path):
    root = tmp_path / "project"
    for file in (tmp_path / "outside.py", root / "env/tool.py", root / "lib/site-packages/library.py"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(SCRIPT)
    (root / "env/pyvenv.cfg").touch()
    (root / "link.py").symlink_to(tmp_path / "outside.py")
    for name in ("../outside.py", str(tmp_path / "outside.py"), "link.py", "env/tool.py", "library.py"):
        assert files_for(name, root) == []


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + SCRIPT.replace("\n", "\r\n"), SCRIPT.replace("    ", "\t") + "\f\nprint(1)", SCRIPT.rstrip()],
    ids=["windows", "tabs", "no-last-newline"],
)
def test_only_the_edited_line_changes(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "my train.py").write_bytes(text.encode())
    git_apply(fix_from(analysis_for("my train.py"), "trace", None, unsafe=False).fixed.diff.encode())
    kept = "".join(line for line in text.splitlines(keepends=True) if "empty_cache" not in line)
    assert file.read_bytes().decode().rstrip("\n") == kept.rstrip("\n")


def test_no_file_is_written_if_one_has_changed(tmp_path):
    first, second = tmp_path / "a.py", tmp_path / "b.py"
    first.write_text("old")
    second.write_text("changed meanwhile")
    with pytest.raises(FileError, match=r"b\.py: it changed"):
        write_edits({first: "old", second: "old"}, {first: "new", second: "new"})
    assert [each.read_text() for each in sorted(tmp_path.iterdir())] == ["old", "changed meanwhile"]
