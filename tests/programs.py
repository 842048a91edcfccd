"""Runs programs in processes of their own, and reads what they recorded."""

import gzip
import json
import subprocess
import sys
import textwrap
from pathlib import Path

from syncscope.analysis import analyze_paths

ROOT = Path(__file__).resolve().parent.parent


def python(*arguments, cwd=ROOT, env=None):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, timeout=240, check=False)


def write_script(folder, source, name="train.py"):
    (folder / name).write_text(textwrap.dedent(source))
    return folder / name


def run_script(folder, source, *options, arguments=(), env=None):
    """`syncscope run` in `folder`, recording into `folder / "out"`."""
    write_script(folder, source)
    return python("-m", "syncscope", "run", "-o", "out", *options, "train.py", *arguments, cwd=folder, env=env)


def only_trace(folder):
    [path] = Path(folder).iterdir()
    return path


def content_of(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def report_of(path):
    [report] = analyze_paths([path], workers=1).report.traces
    return report


def syncs_in(report):
    return [finding for finding in report.findings if finding.category == "host-sync"]
