"""The cases in cases/, one file for each kind of edit, and what the writers make of them.

A case's `script` and `files` are diffs: lines with `-` are only in the original, and those with `+` only in the edited
file. The original is run for its facts, unless `facts = false`. A line with `# sync` has a finding of that `kind`.
The recording's machine is this one. With `gpu = true` it is said to be an H100, and `says` overrides other facts.
"""

import contextlib
import io
import os
import re
import runpy
import sys
import tomllib
from pathlib import Path

import pytest
from msgspec.structs import replace
from observing import forking, observing

from syncscope.findings.report import Finding, Frame, TraceReport, Verdict
from syncscope.fixes.writers import offers
from syncscope.fixes.writing import Request
from syncscope.source.project import Project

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
H100 = {"device": "cuda", "capability": (9, 0), "bf16": True, "has_triton": True, "usable_cores": 16}


def cases():
    for file in sorted(Path(__file__).with_name("cases").glob("*.toml")):
        table = tomllib.loads(file.read_text())
        shared = {key: value for key, value in table.items() if key != "case"}
        yield from (pytest.param(shared | case, id=f"{file.stem}-{name}") for name, case in table["case"].items())


def sides(case):
    script = HEAD + case.get("top", "") + SETUP + case.get("setup", "") + case["script"]
    files = {"train.py": script, **case.get("files", {})}
    return [
        {name: re.sub(rf"(?m)^\{other}.*\n|^\{own}", "", text) for name, text in files.items()}
        for own, other in ("-+", "+-")
    ]


def write(files, folder):
    folder.mkdir(exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)


def run(folder, words):
    """Gives what the script prints, and its variables."""
    with forking(), pytest.MonkeyPatch.context() as patch, contextlib.redirect_stdout(io.StringIO()) as output:
        patch.chdir(folder)
        patch.setattr(sys, "path", [str(folder), *sys.path])
        patch.setattr(sys, "argv", list(words[1:]))
        try:
            variables = runpy.run_path(str(folder / "train.py"), run_name="__main__")
        finally:
            for name in os.listdir(folder):
                sys.modules.pop(name.removesuffix(".py"), None)
    return output.getvalue(), variables


def words_of(case):
    return ("python", "train.py", *case.get("arguments", "").split())


def observed(case, folder):
    """Gives what the original prints, and its facts."""
    configs = [str(each) for each in folder.iterdir() if each.suffix != ".py"]
    with observing(step_on=case.get("step_on", "auto")) as so_far:
        printed, _variables = run(folder, words_of(case))
        # The script's classes belong to __main__, which is pytest's again.
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys.modules["__main__"], "__file__", str(folder / "train.py"), raising=False)
            facts = so_far()
    says = case.get("says", {})
    environment = {"configs": configs, "usable_cores": 4, **(H100 if case.get("gpu") else {})}
    environment["versions"] = facts.environment.versions | says.get("versions", {})
    changed = {"environment": replace(facts.environment, **environment | says.get("environment", {}))}
    for kind in ("models", "loaders", "optimizers", "transfers"):
        changed[kind] = tuple(replace(each, **says.get(kind, {})) for each in getattr(facts, kind))
    changed["transfers"] = tuple(
        replace(each, values=tuple(replace(value, **says.get("values", {})) for value in each.values))
        for each in changed["transfers"]
    )
    return printed, replace(facts, **changed, **says.get("facts", {}))


def findings_of(case, files):
    frames = [
        Frame(file=name, function="<module>", line=number, exact=True, source=line.strip())
        for name, text in files.items()
        for number, line in enumerate(text.split("\n"), 1)
        if "# sync" in line
    ]
    return [
        Finding(
            id=f"{frame and frame.line}",
            rule=case.get("rule", "any"),
            **dict.fromkeys(("category", "title", "cause", "fix"), ""),
            location=frame,
            fix_kind=case["kind"],
            fix_parameters=case.get("parameters", {}),
            gives_up=case.get("catalogue_gives_up"),
            library=case.get("library"),
        )
        for frame in (frames or [None] if case.get("kind") else [])
    ]


def offered(case, folder, facts):
    """Gives the project, the changes whose title has the case's `title`, and the reasons for declining."""
    files = sides(case)[0]
    paths = {key: folder / name for name in files for key in (name, str(folder / name))}
    findings = findings_of(case, files)
    report = TraceReport(path="trace", verdict=Verdict(bound="sync", summary=""), findings=findings)
    report.gpu_busy_ms = case.get("kernel_ms", 0)
    request = Request(project=Project(folder), files=paths, report=report, facts=facts, words=words_of(case))
    found = offers(request, findings, unasked=not findings)
    changes = [each for each in found.changes if case.get("title", "") in each.title]
    return request.project, changes, [reason for _, reason in found.declined]
