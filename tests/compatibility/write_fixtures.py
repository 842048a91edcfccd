"""Has a release store what its users would, for the tests here to open with today's code. Needs torch and ../shared.

git worktree add ../released COMMIT
PYTHONPATH=../released/src:tests python tests/compatibility/write_fixtures.py COMMIT
"""

import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import requests
import torch
from compatibility import renamed, surface

import syncscope

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "syncscope"]
SMALL = ROOT / "traces/harmless_item/before.pt.trace.json.gz"
RANKS = [ROOT / f"traces/ddp_straggler/rank{rank}.pt.trace.json.gz" for rank in (0, 1)]
SHARED = [f"../shared/{name}" for name in ("captures", "everyday", "programs", "cases")]


def traces_in(*folders):
    found = (path for folder in folders for path in sorted(Path(folder).rglob("*.json.*")))
    return [path.as_posix() for path in found]


def write_reports(target, paths):
    """One line of JSON for each input that the release can read."""
    with gzip.GzipFile(target, "wb", mtime=0) as file:
        for path in paths:
            try:
                report = json.loads(syncscope.analyze(path, workers=1).render("json"))
            except syncscope.SyncscopeError:
                continue
            file.write(json.dumps([path, report], separators=(",", ":")).encode() + b"\n")


def write_renamed(folder):
    folder.mkdir()
    with tempfile.TemporaryDirectory() as plain:
        for name, program in renamed.programs():
            content = program.write(Path(plain, name)).read_bytes()
            (folder / f"{name}.json.gz").write_bytes(gzip.compress(content, mtime=0))


def write_recording(target):
    script = """
import sys, warnings, torch, syncscope
def log(loss):
    warnings.warn("called a synchronizing CUDA operation")  # As sync debug mode does on a GPU
with syncscope.capture("out", steps=3) as recording:
    for _ in range(12):
        log(torch.ones(2).sum().item())
        recording.step()
"""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "train.py").write_text(script)
        subprocess.run([sys.executable, "train.py"], cwd=folder, check=True)
        [trace] = Path(folder, "out").iterdir()
        content = json.loads(gzip.decompress(trace.read_bytes()).replace(folder.encode(), b"/project"))
    content = {key: value for key, value in content.items() if key not in ("host_name", "traceName")}
    text = json.dumps(content).replace(str(Path(torch.__file__).parents[1]), "site-packages")
    target.write_bytes(gzip.compress(text.encode(), mtime=0))


def write_server(folder):
    """With an upload that is done, one of two ranks, one that failed, and one that the server's death left waiting."""
    command = [*COMMAND, "serve", "--port", "0", "--data-dir", folder / "data"]
    http = requests.Session()
    http.trust_env = False
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        url = re.search(r"http://[\d.:]+", server.stdout.readline())[0] + "/api/traces"
        small, *ranks = ((path.name, path.read_bytes()) for path in (SMALL, *RANKS))
        for files in ([small], ranks, [("notes.json", b"{}")]):
            key = http.post(url, files=[("file", file) for file in files]).json()["id"]
            while http.get(f"{url}/{key}/report").status_code == 202:
                time.sleep(0.1)
        listing = http.get(url).json()
        http.post(url, files={"file": small}).raise_for_status()
        server.kill()
    (folder / "listing.json").write_text(json.dumps(listing, indent=1) + "\n")


def write_watched(folder):
    (folder / "run").mkdir(parents=True)
    shutil.copy(SMALL, folder / "run/worker.1.pt.trace.json.gz")
    (folder / "run/worker.2.pt.trace.json").write_text("{}")
    for path in (folder / "run").iterdir():
        os.utime(path, (1_700_000_000, 1_700_000_000))
    subprocess.run([*COMMAND, "watch", ".", "--once", "--format", "json"], cwd=folder, check=True)


def main(release):
    os.environ["PYTHONPATH"] = str(Path(syncscope.__file__).parents[1])
    os.chdir(ROOT)
    out = Path("tests/compatibility", release)
    out.mkdir()
    facts = sorted({fact for part in surface.PARTS.values() for fact in part()})
    (out / "surface.txt").write_text("\n".join([*facts, ""]))
    write_renamed(out / "renamed")
    write_recording(out / "recording.pt.trace.json.gz")
    bundled = traces_in("traces", "tests/recording/recordings", out)
    write_reports(out / "reports.jsonl.gz", [*bundled, "traces/ddp_straggler"])
    copied = {Path(path).read_bytes() for path in bundled}
    others = [path for path in traces_in(*SHARED) if Path(path).read_bytes() not in copied]
    write_reports(out / "shared-reports.jsonl.gz", others)
    for name, write in {"server": write_server, "watched": write_watched}.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder))
            shutil.make_archive(out / name, "gztar", folder)  # Unlike git, it keeps times and empty folders.


if __name__ == "__main__":
    main(sys.argv[1])
