"""Has a release store what its users would, for the tests here to open with today's code. Needs torch and ../shared.

git worktree add ../released COMMIT
PYTHONPATH=../released/src:../released/tests python tests/compatibility/write_fixtures.py COMMIT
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
from compatibility import surface

import syncscope

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "syncscope"]
SMALL = ROOT / "traces/harmless_item/before.pt.trace.json.gz"
RANKS = [ROOT / f"traces/ddp_straggler/rank{rank}.pt.trace.json.gz" for rank in (0, 1)]
SHARED = [f"../shared/{name}" for name in ("captures", "everyday", "programs", "cases", "projects")]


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


def write_recording(target):
    script = """
import sys, warnings, torch, syncscope
def log(loss):
    warnings.warn("called a synchronizing CUDA operation")  # As sync debug mode does on a GPU
with syncscope.capture("out", steps=3) as recording:
    for _ in range(40):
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


def write_answers(folder):
    """The JSON of each command that has any, with the arguments that gave it."""
    slow = """
import time, torch
model = torch.nn.Linear(2, 2)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for step in range(100_000):
    loss = model(torch.ones(2)).sum()
    loss.backward()
    optimizer.step()
    torch.cuda.empty_cache()
    time.sleep(0.01)
"""
    (folder / "train.py").write_text(slow)
    before, after = (f"two_sites/{name}.pt.trace.json.gz" for name in ("before.stack", "item_fixed"))
    (folder / "two_sites").symlink_to(ROOT / "traces/two_sites")
    lines = [
        ["check", before, "--baseline", after, "--max-syncs-per-step", "1"],
        ["diff", before, after],
        ["what-if", before, "--fix", "scalar-read"],
        ["path", before],
        ["bench", "--budget", "90", "--max-slowdown", "50%", "--after-env", "A=1", "train.py"],
        ["fix", "--budget", "90", "train.py"],
    ]
    for name, *arguments in lines:
        done = subprocess.run([*COMMAND, name, "--format", "json", *arguments], cwd=folder, stdout=subprocess.PIPE)
        yield [name, *arguments], json.loads(done.stdout.replace(bytes(folder), b"/project"))


def write_settings(folder):
    """A user's own catalogue entry and accepted finding. The release's entries stand for all that a file may hold."""
    shutil.copytree(Path(syncscope.__file__).parent / "catalogue", folder / "entries", ignore=_all_but_entries)
    (folder / "ours.toml").write_text(
        'library = "ours"\nversions = "1"\n[entry.count]\nat = [{ op = "aten::nonzero" }]\ntitle = "Our count"\n'
        'reason = "It counts."\nfix = "Pass count=False."\nowner = "setting"\n'
    )
    report = syncscope.analyze(ROOT / "traces/two_sites/before.stack.pt.trace.json.gz")
    accepted = [each.id for each in report.traces[0].findings if each.category == "host-sync"]
    entries = "".join(f'[[tool.syncscope.accept]]\nid = "{each}"\nreason = "kept"\n' for each in accepted)
    (folder / "pyproject.toml").write_text(f'[tool.syncscope]\ncatalogue = ["ours.toml"]\n{entries}')


def _all_but_entries(_folder, names):
    return [name for name in names if name.endswith((".py", "__pycache__"))]


def main(release):
    os.environ["PYTHONPATH"] = str(Path(syncscope.__file__).parents[1])
    os.chdir(ROOT)
    out = Path("tests/compatibility", release)
    out.mkdir()
    facts = sorted({fact for part in surface.PARTS.values() for fact in part()})
    (out / "surface.txt").write_text("\n".join([*facts, ""]))
    with tempfile.TemporaryDirectory() as folder:
        (out / "answers.json.gz").write_bytes(
            gzip.compress(json.dumps([*write_answers(Path(folder))]).encode(), mtime=0)
        )
    write_recording(out / "recording.pt.trace.json.gz")
    bundled = traces_in("traces", "tests/recordings", "tests/compatibility/a469a05/renamed")
    write_reports(out / "reports.jsonl.gz", [*bundled, "traces/ddp_straggler"])
    copied = {Path(path).read_bytes() for path in bundled}
    others = [path for path in traces_in(*SHARED) if Path(path).read_bytes() not in copied]
    write_reports(out / "shared-reports.jsonl.gz", others)
    for name, write in {"server": write_server, "watched": write_watched, "settings": write_settings}.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder))
            shutil.make_archive(out / name, "gztar", folder)  # Unlike git, it keeps times and empty folders.


if __name__ == "__main__":
    main(sys.argv[1])
