import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import zstandard
from click.testing import CliRunner
from fixing.made_findings import analysis_of, finding

from syncscope.cli import main
from syncscope.errors import FileError

pytest.importorskip("libcst")

from syncscope.fixing.files import write_edits
from syncscope.fixing.patch import unified_diff
from syncscope.fixing.proposals import propose
from syncscope.fixing.rewrite import rewritten

ROOT = Path(__file__).resolve().parents[2]
RECORDING = ROOT / "tests/recording/recordings/empty_cache.pt.trace.json.gz"
SCRIPT = "import torch\nfor step in range(3):\n    print('é')\n    torch.cuda.empty_cache()  # sync\n"
REMEDIES = {
    "gpt": ["reduce-overhead", "zeros_like", "mark_step_begin", "fused=True", "pin_memory=True", "non_blocking=True"],
    "classify": ["reduce-overhead", "prog_bar=False", "num_workers=5", "pin_memory=True"],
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
    assert "--unsafe-fixes writes it" in result.stderr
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


def test_bad_usage_names_the_next_step(source, monkeypatch):
    assert "--from" in run("fix", code=2).stderr
    assert "no such file" in run("fix", "missing.py", code=2).stderr
    assert "also an input" in run("fix", "-o", source, "--from", RECORDING, code=2).stderr
    source.unlink()
    assert "not in the working directory" in run("fix", "--from", RECORDING, code=2).stderr
    monkeypatch.setitem(sys.modules, "libcst", None)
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


def test_analyze_imports_libcst_only_with_the_source_at_hand(tmp_path):
    script = (
        "import sys; from syncscope.cli import main; main(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", script, "analyze", RECORDING], cwd=tmp_path, capture_output=True)
    assert b"syncscope.analysis" in done.stdout.split()
    assert not {b"libcst", b"syncscope.fixing.proposals"} & set(done.stdout.split())


@pytest.mark.parametrize("name", REMEDIES)
def test_it_reaches_the_remedies_of_the_edits_by_hand(name, shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script = Path(shutil.copy(shared / f"programs/{name}.py", "."))
    recording = shared / f"programs/recordings/{name}.pt.trace.json.zst"
    by_default = run("fix", "--from", recording).stdout
    assert not any(word in by_default for word in ("compile", "fused", "static", "validate", "sdp", "num_workers=5"))
    git_apply(run("fix", "--unsafe-fixes", "--from", recording).stdout_bytes)
    assert [remedy for remedy in REMEDIES[name] if remedy not in script.read_text()] == []


@pytest.mark.parametrize(("step_ms", "is_tried"), [(29, True), (23, False)])
def test_a_cuda_graph_is_tried_where_a_fast_host_would_just_keep_up(step_ms, is_tried, tmp_path, monkeypatch):
    # As recorded, a step took 37 ms, and the GPU worked for 22 of them.
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "benchmarks/programs/gpt.py", ".")
    with zstandard.open(ROOT / "tests/fixing/recordings/gpt.h100.pt.trace.json.zst") as file:
        trace = json.load(file)
    trace["syncscope"]["unprofiled_step_ns"] = [step_ms * 10**6] * 4
    Path("fast.json").write_text(json.dumps(trace))

    report = run("analyze", "--format", "json", "fast.json").stdout
    assert "tiny-kernels" in json.loads(report)["traces"][0]["dormant_rules"]
    assert "reduce-overhead" not in report + run("fix", "--from", "fast.json").stdout
    diff = run("fix", "--unsafe-fixes", "--from", "fast.json").stdout
    assert [remedy in diff for remedy in ("reduce-overhead", "set_to_none=False")] == [is_tried] * 2


def test_the_json_says_which_edits_draw_other_random_numbers(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(shared / "programs/lora.py", ".")
    recording = shared / "programs/recordings/lora.pt.trace.json.zst"
    (attempt,) = json.loads(run("fix", "--unsafe-fixes", "--format", "json", "--from", recording).stdout)["attempts"]
    redraws = {edit["title"]: edit["redraws"] for edit in attempt["edits"]}
    assert redraws["Turn cuDNN's attention off"]
    assert not redraws["Pass logging_nan_inf_filter=False"]


def edits_for(recorded_as, root):
    return propose(analysis_of(finding("remove-empty-cache", recorded_as, SCRIPT)), root, unsafe=False)


@pytest.mark.parametrize("recorded_as", ["/home/someone/work/tools/train.py", r"C:\work\tools\train.py", "train.py"])
def test_another_machines_path_is_found_by_its_tail(recorded_as, tmp_path):
    (tmp_path / "tools").mkdir()
    (tmp_path / "tools/train.py").write_text(SCRIPT)
    assert list(rewritten(edits_for(recorded_as, tmp_path).edits)) == [tmp_path / "tools/train.py"]


def test_nothing_outside_the_project_or_installed_in_it_is_edited(tmp_path):
    root = tmp_path / "project"
    for file in (tmp_path / "outside.py", root / "env/tool.py", root / "lib/site-packages/library.py"):
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(SCRIPT)
    (root / "env/pyvenv.cfg").touch()
    (root / "link.py").symlink_to(tmp_path / "outside.py")
    for name in ("../outside.py", str(tmp_path / "outside.py"), "link.py", "env/tool.py", "library.py"):
        assert edits_for(name, root) is None


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + SCRIPT.replace("\n", "\r\n"), SCRIPT.replace("    ", "\t") + "\f\nprint(1)", SCRIPT.rstrip()],
    ids=["windows", "tabs", "no-last-newline"],
)
def test_only_the_edited_line_changes(text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "my train.py").write_bytes(text.encode())
    proposals = edits_for("my train.py", tmp_path)
    git_apply(unified_diff(tmp_path, proposals.texts, rewritten(proposals.edits)).encode())
    kept = "".join(line for line in text.splitlines(keepends=True) if "empty_cache" not in line)
    assert file.read_bytes().decode().rstrip("\n") == kept.rstrip("\n")


def test_no_file_is_written_if_one_has_changed(tmp_path):
    first, second = tmp_path / "a.py", tmp_path / "b.py"
    first.write_text("old")
    second.write_text("changed meanwhile")
    with pytest.raises(FileError, match=r"b\.py: it changed"):
        write_edits({first: "old", second: "old"}, {first: "new", second: "new"})
    assert [each.read_text() for each in sorted(tmp_path.iterdir())] == ["old", "changed meanwhile"]
