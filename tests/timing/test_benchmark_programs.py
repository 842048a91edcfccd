"""The benchmarks that need a GPU are seldom run, so what they build on is checked here."""

import ast
import runpy

import pytest
from programs import ROOT

PATCHES = sorted((ROOT / "benchmarks/programs").glob("*/*.patch"))


@pytest.mark.parametrize("patch", PATCHES, ids=lambda patch: f"{patch.parent.name}/{patch.stem}")
def test_each_edit_applies_to_its_script(patch):
    edited = runpy.run_path(ROOT / "benchmarks/bench_programs.py")["edited"](patch.stem, patch.parent.name)
    original = (patch.parent.parent / f"{patch.stem}.py").read_text()
    assert ast.dump(ast.parse(edited)) != ast.dump(ast.parse(original))
