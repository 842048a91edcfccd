"""`syncscope fix --unsafe-fixes` on whole programs, against a model-written reference edit. Needs a GPU.

Usage: python benchmarks/fix.py [--budget SECONDS] [--projects FOLDER] [--jobs N] [-o FOLDER] [PROGRAM ...]

Each program is fixed in a copy. The patch and the reference are then each timed against the original, in fresh
processes. --projects adds the four projects of that folder. With --jobs the programs share the GPU, which spoils their
timings. A patch that the output folder holds already is only timed. Exits with 1 if a patch is slower, fails or
differs, or saves less than 80% of what its reference saves.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from syncscope.errors import SyncscopeError
from syncscope.fixing.verdicts import is_slower
from syncscope.render.bench import speedup_with_range
from syncscope.running import Command
from syncscope.timing import Settings, compare

PROGRAMS = Path(__file__).resolve().with_name("programs")
GOAL = 0.8
HEADER = """\
| Program | Seconds | Edits kept | Speedup | Results | Reference | Share of its saving |
|---|--:|--:|---|---|---|--:|"""


class Program(NamedTuple):
    source: Path  # A script or a folder
    words: list[str]
    reference: Path | None = None  # A patch
    reference_options: str = ""


def own_programs():
    found = {path.stem: Program(path, [path.name]) for path in sorted((PROGRAMS / "other").glob("*.py"))}
    found["segment"] = Program(PROGRAMS / "other/segment", ["main.py"])
    for patch in sorted((PROGRAMS / "reference").glob("*.patch")):
        found[patch.stem] = Program(PROGRAMS / f"{patch.stem}.py", [f"{patch.stem}.py"], patch)
    return found


def projects_in(folder):
    commands = {
        "package": "python -m vislab.train --config configs/base.yaml",
        "lightning": "python train.py",
        "fsdp": "torchrun --standalone --nproc-per-node 1 train.py",
    }
    found = {
        name: Program(folder / name, line.split(), folder / f"reference/{name}.patch")
        for name, line in commands.items()
    }
    words = ["accelerate", "launch", "finetune.py", *(folder / "trainer/args.txt").read_text().split()]
    options = "--torch_compile --torch_compile_mode reduce-overhead --logging_nan_inf_filter false"
    return found | {"trainer": Program(folder / "trainer", words, None, options)}


def copy_of(program, folder, patch=""):
    folder.mkdir()
    if program.source.is_dir():
        shutil.copytree(program.source, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    else:
        shutil.copyfile(program.source, folder / program.source.name)
    if patch:
        subprocess.run(["git", "apply"], cwd=folder, input=patch, text=True, check=True)
    return folder


def fix(program, folder, budget, result):
    if result.exists():
        return json.loads(result.read_text()), ""
    began = time.monotonic()
    options = ["--unsafe-fixes", "--budget", str(budget), "--format", "json", "-o", result]
    with result.with_suffix(".log").open("w") as log:
        command = [sys.executable, "-m", "syncscope", "fix", *options, *program.words]
        subprocess.run(command, cwd=folder, stderr=log, check=True)
    return json.loads(result.read_text()), f"{time.monotonic() - began:.0f}"


def measure(name, program, folder, options):
    """The row's cells, and whether it passes."""
    original = Command.parse(program.words, directory=copy_of(program, folder / "original"))

    def against_the_original(version, words, patch):
        edited = Command.parse(words, directory=copy_of(program, folder / version, patch))
        return compare(original, edited, Settings(budget=options.timing))

    fixed, seconds = fix(program, original.directory, options.budget, (options.output or folder) / f"{name}.json")
    kept = sum(len(each["edits"]) for each in fixed["attempts"] if each["outcome"] == "kept")
    cells, passes, saving = [seconds, kept, "", "", "", ""], True, 0
    if kept:
        words = shlex.split(fixed["command"]) if fixed["command"] else program.words
        ours = against_the_original("fixed", words, fixed["diff"])
        cells[2:4] = speedup_with_range(ours), f"`{ours.results.status}`"
        passes, saving = ours.results.status != "different" and not is_slower(ours), 1 - 1 / ours.speedup
    if program.reference or program.reference_options:
        patch = program.reference.read_text() if program.reference else ""
        theirs = against_the_original("reference", [*program.words, *program.reference_options.split()], patch)
        cells[4] = speedup_with_range(theirs)
        if theirs.speedup > 1 and not theirs.within_noise:
            share = saving / (1 - 1 / theirs.speedup)
            cells[5], passes = f"{share:.0%}", passes and share >= GOAL
    return cells, passes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", metavar="PROGRAM", nargs="*")
    parser.add_argument("--budget", type=float, default=600, help="For fixing each program.")
    parser.add_argument("--timing", type=float, help="The budget of each timing afterwards.")
    parser.add_argument("--projects", type=lambda name: Path(name).resolve())
    parser.add_argument("--jobs", type=int, default=1, help="Programs at a time.")
    parser.add_argument("-o", "--output", type=lambda name: Path(name).resolve(), help="For what each fix prints.")
    options = parser.parse_args()
    programs = own_programs() | (projects_in(options.projects) if options.projects else {})
    if options.output:
        options.output.mkdir(parents=True, exist_ok=True)

    def row(name):
        with tempfile.TemporaryDirectory() as folder:
            try:
                cells, passes = measure(name, programs[name], Path(folder), options)
            except (SyncscopeError, subprocess.CalledProcessError) as error:  # The other rows are still wanted.
                print(f"{name}: {error}", file=sys.stderr)
                cells, passes = ["", "", "", "Failed", "", ""], False
        print(f"| `{name}` | {' | '.join(map(str, cells))} |", flush=True)
        return passes

    print(HEADER, flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        sys.exit(not all(list(pool.map(row, options.names or programs))))


if __name__ == "__main__":
    main()
