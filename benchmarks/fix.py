"""`syncscope fix --unsafe-fixes` on the scripts in programs/, checked by timings of its own. Needs a GPU.

Usage: python benchmarks/fix.py [--budget SECONDS] [--rounds N] [--jobs N] [--small] [-o FOLDER] [PROGRAM ...]

Each script is fixed in a copy. That, the original and the edit by hand are then timed on the same steps. "planted"
tries an edit that is faster and wrong. With --jobs, several scripts take turns at the GPU, and the waits count against
their budgets. A patch that FOLDER holds already is only timed. --small rehearses all but the five large scripts on a
CPU. Exits with 1 if a kept patch is slower, fails or differs, if the planted edit is kept, or if more than one script
saves less than 80% of what its edit by hand saves.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from bench_programs import PROGRAMS, edited, patched, take_turns

from syncscope.fixing import verdicts
from syncscope.fixing.changes import Edit
from syncscope.render.bench import speedup_with_range
from syncscope.timing.places import Place
from syncscope.timing.summary import Measurements
from syncscope.timing.trial import Runner
from syncscope.timing.versions import Settings, Version
from syncscope.timing.window import choose_window, has_shown_its_rhythm

BY_HAND = sorted(path.stem for path in (PROGRAMS / "by-hand").glob("*.patch"))
OTHERS = {"gan": "gan.py", "meters": "meters.py", "optimal": "optimal.py", "score": "score.py", "segment": "main.py"}
GOAL = 0.8
FIRST_SECONDS, TIMED_SECONDS, LONGEST_SECONDS = 3, 1.5, 1200
HEADER = """\
| Script | Edits kept | Speedup | Results | By hand | Share of its saving |
|---|--:|---|---|---|--:|"""


class Row(NamedTuple):
    cells: list
    is_harm: bool
    is_miss: bool = False


def copy_of(name, folder):
    if name == "segment":
        shutil.copytree(PROGRAMS / "other/segment", folder)
        return folder / OTHERS[name]
    folder.mkdir(parents=True)
    return Path(shutil.copy(PROGRAMS / ("other" if name in OTHERS else "") / f"{name}.py", folder))


def against_the_first(scripts, arguments, rounds):
    """As `bench` does, but for any number of versions, so that all are timed on the same steps."""
    settings, deadline = Settings(), time.monotonic() + LONGEST_SECONDS
    versions = [Version(script.name, arguments) for script in scripts]
    runners = [
        Runner(script.parent.name, version, Place(script.parent, script.name), settings)
        for script, version in zip(scripts, versions, strict=True)
    ]

    def first_run(runner):
        return runner.run(deadline, lambda trial: has_shown_its_rhythm(trial, FIRST_SECONDS))

    def timed_run(runner, first):
        return runner.run(deadline, lambda trial: False, window.end, first.loop)

    with ThreadPoolExecutor(len(runners)) as pool:
        first = list(pool.map(first_run, runners))
        window = choose_window(first, TIMED_SECONDS, None)
        later = [list(pool.map(timed_run, runners, first)) for _ in range(rounds - 1)]
    for index in range(1, len(runners)):
        measured = Measurements([versions[0], versions[index]], settings, [first[0], first[index]], window)
        for trials in later:
            measured.add([trials[0], trials[index]])
        yield measured.summary(0, "budget")


def fix(script, arguments, budget, log):
    """Edits the script, and gives the edits that were kept."""
    if not (result := log.with_suffix(".json")).exists():
        command = [sys.executable, "-m", "syncscope", "fix", "--unsafe-fixes", "--format", "json", "-o", result]
        with log.open("w") as file:
            command += ["--budget", str(budget), script.name, *arguments]
            subprocess.run(command, cwd=script.parent, stderr=file, check=True)
    fixed = json.loads(result.read_text())
    for diff in fixed["diff"].split("--- a/")[1:]:
        path = script.with_name(diff.partition("\n")[0])
        path.write_text(patched(path.read_text(), diff))
    kept = [edit for each in fixed["attempts"] if each["outcome"] == "kept" for edit in each["edits"]]
    return [Edit(edit["title"], [], edit["gives_up"], edit["redraws"]) for edit in kept]


def saved(bench):
    return 1 - 1 / bench.speedup


def measure(name, folder, arguments, options):
    original, fixed = copy_of(name, folder / "original"), copy_of(name, folder / "fixed")
    kept = fix(fixed, arguments, options.budget, (options.output or folder) / f"{name}.log")
    cells = [len(kept)]
    scripts = [original, fixed] if kept else [original]
    if name in BY_HAND:
        scripts.append(copy_of(name, folder / "by-hand"))
        scripts[-1].write_text(edited(name))
    benches = list(against_the_first(scripts, arguments, options.rounds)) if len(scripts) > 1 else []

    is_harm, saving = False, 0
    if kept:
        ours = benches[0]
        outcome, _ = verdicts.judge(ours, kept)
        is_harm, saving = outcome == "differs" or verdicts.is_slower(ours), saved(ours)
        is_alike = ours.results.status == "different" and outcome != "differs"
        cells += [speedup_with_range(ours), "Alike" if is_alike else f"`{ours.results.status}`"]
    if name not in BY_HAND:
        return Row(cells, is_harm)
    share = saving / saved(benches[-1])
    cells += [""] * (3 - len(cells))
    return Row([*cells, speedup_with_range(benches[-1]), f"{share:.0%}"], is_harm, share < GOAL)


def plant(_name, folder, arguments, options):
    """Half of each batch is left out, and the edit claims to change only the rounding."""
    original, planted = copy_of("optimal", folder / "original"), copy_of("optimal", folder / "planted")
    planted.write_text(original.read_text().replace("(model(x), x)", "(model(x[::2]), x[::2])"))
    (bench,) = against_the_first([original, planted], arguments, min(options.rounds, 3))
    outcome, _ = verdicts.judge(bench, [Edit("", [], "Rounding")])
    cells = [int(outcome == "kept"), speedup_with_range(bench), f"`{bench.results.status}`"]
    return Row(cells, outcome != "differs")


def row_of(name, options):
    arguments = ["--small"] * (options.small and name not in BY_HAND)
    with tempfile.TemporaryDirectory() as folder:
        try:
            return (plant if name == "planted" else measure)(name, Path(folder), arguments, options)
        except Exception:  # The other scripts' rows are still wanted.
            print(f"{name}: {traceback.format_exc()}", file=sys.stderr)
            return Row(["", "", "Failed"], True, name in BY_HAND)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="PROGRAM", nargs="*")
    parser.add_argument("--budget", type=float, default=600, help="For fixing each script.")
    parser.add_argument("--rounds", type=int, default=5, help="Of each timing afterwards.")
    parser.add_argument("--jobs", type=int, default=1, help="Scripts at a time.")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("-o", "--output", type=Path, help="A folder for what each fix prints, and its JSON.")
    options = parser.parse_args()
    if options.output:
        options.output = options.output.resolve()
        options.output.mkdir(parents=True, exist_ok=True)
    names = options.names or [*([] if options.small else BY_HAND), *OTHERS, "planted"]

    take_turns()
    if options.jobs > 1:  # On a busy host, torch's threads wait for each other, which would flatter loader workers.
        os.environ.setdefault("OMP_NUM_THREADS", str(max(os.cpu_count() // options.jobs, 1)))
    print(HEADER, flush=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        running = {pool.submit(row_of, name, options): name for name in names}
        for each in as_completed(running):
            cells = [f"`{running[each]}`", *each.result().cells]
            print(f"| {' | '.join(map(str, cells + [''] * (6 - len(cells))))} |", flush=True)
    rows = [each.result() for each in running]
    sys.exit(any(row.is_harm for row in rows) or sum(row.is_miss for row in rows) > 1)


if __name__ == "__main__":
    main()
