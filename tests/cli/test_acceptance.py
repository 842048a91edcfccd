"""Holds the command against the measured truth in ../shared. Speed is for the benchmarks."""

import functools
import json
import os
import sys
import types
from pathlib import Path

import pytest
from programs import python

import syncscope


@pytest.mark.parametrize("check", ["syncs", "sites", "speedups", "diagnoses", "ranks", "public"])
def test_acceptance(check, shared):
    acceptance = types.ModuleType("acceptance")
    acceptance.__file__ = str(shared / "acceptance.py")
    exec((shared / "acceptance.py").read_text(), vars(acceptance))
    # In this process, to spare a start-up for each of 150 traces.
    acceptance.report = functools.cache(lambda path: json.loads(syncscope.analyze(path, workers=1).render("json")))
    if check == "diagnoses":
        pytest.importorskip("xprof", reason="needs the xplane extra")
    held = list(acceptance.CHECKS[check](shared, json.loads((shared / "expected.json").read_text())))
    assert held
    assert all(held)


@pytest.mark.parametrize("group", ["accuracy", "trust", "safety", "advice", "breakdown", "inputs"])
def test_cases(group, shared):
    command = Path(sys.executable).with_name("syncscope")
    done = python(shared / "cases.py", group, env={**os.environ, "SYNCSCOPE": str(command)})
    assert done.returncode == 0, done.stdout
