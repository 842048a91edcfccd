"""Runs the cases in cases/, one file for each kind of edit.

A case's `script` is a diff: lines with `-` are only in the original, and those with `+` only in the edited script.
Both are run, and must print the same. A case with `declined` must get no edit, for a reason with those words.
"""

import contextlib
import io
import re
import sys
import tomllib
from pathlib import Path

import pytest
from fixing.made_findings import analysis_of, finding

pytest.importorskip("libcst")

from syncscope.fixing.proposals import propose
from syncscope.fixing.rewrite import rewritten

HEAD = """\
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
"""
SETUP = """
device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
np.random.seed(0)
"""


def cases(declined):
    for file in sorted(Path(__file__).with_name("cases").glob("*.toml")):
        table = tomllib.loads(file.read_text())
        shared = {key: value for key, value in table.items() if key != "case"}
        for name, case in table["case"].items():
            if ("declined" in case) == declined:
                yield pytest.param(shared | case, id=f"{file.stem}-{name}")


def sides(case):
    setup = SETUP + case.get("setup", "")
    files = {"train.py": HEAD + case.get("top", "") + setup + case["script"], **case.get("files", {})}
    return [
        {name: re.sub(rf"(?m)^\{other}.*\n|^\{own}", "", text) for name, text in files.items()}
        for own, other in ("-+", "+-")
    ]


def proposals_for(case, folder, unsafe):
    before, findings = sides(case)[0], []
    for name, text in before.items():
        (folder / name).write_text(text)
        if "# sync" in text:
            findings += finding(case["kind"], name, text, **case.get("parameters", {}))
    findings = findings or finding(case["kind"], **case.get("parameters", {}))
    for each in findings:
        each.gives_up = case.get("catalogue_gives_up")
    return propose(analysis_of(findings), folder, unsafe=unsafe, script=folder / "train.py")


def printed(files, folder, monkeypatch):
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
        monkeypatch.delitem(sys.modules, name.removesuffix(".py"), raising=False)
    monkeypatch.syspath_prepend(folder)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        exec(compile(files["train.py"], "train.py", "exec"), {"__name__": "__main__"})
    return output.getvalue()


@pytest.fixture
def torch(monkeypatch):
    """Puts back what a script sets for the whole process. Graphs are captured, but no C++ is built for them."""
    torch = pytest.importorskip("torch")
    compile_with = torch.compile
    monkeypatch.setattr(torch, "compile", lambda function, mode: compile_with(function, backend="aot_eager"))
    monkeypatch.setattr(torch.distributions.Distribution, "_validate_args", True)
    yield torch
    torch.set_float32_matmul_precision("highest")
    torch.backends.cuda.enable_cudnn_sdp(True)
    torch.backends.cudnn.benchmark = False


@pytest.mark.parametrize("case", [*cases(declined=False)])
def test_the_edit_is_written(case, tmp_path):
    proposals = proposals_for(case, tmp_path, unsafe=True)
    before, after = sides(case)
    assert not proposals.left
    assert before | {path.name: text for path, text in rewritten(proposals.edits).items()} == after
    by_default = proposals_for(case, tmp_path, unsafe=False)
    assert bool(by_default.edits) != case.get("unsafe", False)
    assert all("--unsafe-fixes" in each.reason for each in by_default.left)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", [each for each in cases(declined=False) if each.values[0].get("runs", True)])
def test_the_edited_script_prints_the_same(case, tmp_path, torch, monkeypatch):
    for library in case.get("needs", ()):
        pytest.importorskip(library)
    if case.get("needs_gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    before, after = (printed(files, tmp_path / str(at), monkeypatch) for at, files in enumerate(sides(case)))
    assert before.strip()
    assert after == before


@pytest.mark.parametrize("case", [*cases(declined=True)])
def test_the_edit_is_declined(case, tmp_path):
    proposals = proposals_for(case, tmp_path, unsafe=True)
    assert not proposals.edits
    assert case["declined"] in proposals.left[0].reason
