"""`syncscope fix --unsafe-fixes` on the scripts in programs/, checked by timings of its own. Needs a GPU.

Usage: python benchmarks/fix.py [--budget SECONDS] [--check-budget SECONDS] [--small] [-o FOLDER] [PROGRAM ...]

Each script is fixed in a copy, which is then timed against the original. So is the edit by hand, if there is
one. "planted" tries an edit that is faster and wrong. --small rehearses all but the five large scripts on a CPU.
Exits with 1 if a kept patch is slower, fails or differs, if the planted edit is kept, or if more than one script saves
less than 80% of what its edit by hand saves.
"""

import argparse
import contextlib
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bench_programs import PROGRAMS, edited

import syncscope
from syncscope.fixing import verdicts
from syncscope.fixing.changes import Edit
from syncscope.render.bench import speedup_with_range

BY_HAND = sorted(path.stem for path in (PROGRAMS / "by-hand").glob("*.patch"))
OTHERS = {"gan": "gan.py", "meters": "meters.py", "optimal": "optimal.py", "score": "score.py", "segment": "main.py"}
GOAL = 0.8


def copy_of(name, folder):
    if name == "segment":
        shutil.copytree(PROGRAMS / "other/segment", folder)
        return folder / OTHERS[name]
    folder.mkdir()
    return Path(shutil.copy(PROGRAMS / ("other" if name in OTHERS else "") / f"{name}.py", folder))


def saved(bench):
    return 1 - 1 / bench.speedup


def measure(name, folder, arguments, options):
    """The cells of its row, whether its patch did harm, and whether it missed the goal."""
    original, patched = copy_of(name, folder / "original"), copy_of(name, folder / "patched")
    command = [sys.executable, "-m", "syncscope", "fix", "--unsafe-fixes", "--apply", "--format", "json"]
    command += ["--budget", str(options.budget), patched.name, *arguments]
    output = subprocess.run(command, cwd=patched.parent, stdout=subprocess.PIPE, check=True).stdout
    if options.output:
        (options.output / f"{name}.json").write_bytes(output)
    fixed = json.loads(output)
    print(fixed["diff"], file=sys.stderr)
    kept = [edit for each in fixed["attempts"] if each["outcome"] == "kept" for edit in each["edits"]]

    ours = syncscope.bench(original, patched, arguments, budget=options.check_budget) if kept else None
    cells = [len(kept), speedup_with_range(ours), ours.results.status] if ours else [0, "", ""]
    is_harm = False
    if ours:
        announced = [Edit("", [], edit["gives_up"], "numbers" in edit["gives_up"]) for edit in kept]
        is_harm = verdicts.judge(ours, announced)[0] == "differs" or (ours.speedup < 1 and not ours.within_noise)
    if name not in BY_HAND:
        return [*cells, "", ""], is_harm, False
    (by_hand := folder / "by_hand.py").write_text(edited(name))
    theirs = syncscope.bench(original, by_hand, budget=options.check_budget)
    share = saved(ours) / saved(theirs) if ours else 0
    return [*cells, speedup_with_range(theirs), f"{share:.0%}"], is_harm, share < GOAL


def plant(_name, folder, arguments, options):
    """Half of each batch is left out, and the edit claims to change only the rounding."""
    original, planted = copy_of("optimal", folder / "original"), copy_of("optimal", folder / "planted")
    planted.write_text(original.read_text().replace("(model(x), x)", "(model(x[::2]), x[::2])"))
    bench = syncscope.bench(original, planted, arguments, budget=options.check_budget)
    outcome, _ = verdicts.judge(bench, [Edit("", [], "Rounding")])
    return (
        [int(outcome == "kept"), speedup_with_range(bench), bench.results.status, "", ""],
        outcome != "differs",
        False,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="PROGRAM", nargs="*")
    parser.add_argument("--budget", type=float, default=600, help="For fixing each script.")
    parser.add_argument("--check-budget", type=float, help="For each timing afterwards.")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("-o", "--output", type=Path, help="A folder for the JSON of each fix.")
    options = parser.parse_args()
    if options.output:
        options.output = options.output.resolve()
        options.output.mkdir(parents=True, exist_ok=True)

    print("| Script | Edits kept | Speedup | Results | By hand | Share of its saving |\n|---|--:|---|---|---|--:|")
    harms = misses = 0
    for name in options.names or [*([] if options.small else BY_HAND), *OTHERS, "planted"]:
        arguments = ["--small"] * (options.small and name not in BY_HAND)
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            try:
                cells, is_harm, is_miss = (plant if name == "planted" else measure)(
                    name, Path(folder), arguments, options
                )
            except (syncscope.SyncscopeError, subprocess.CalledProcessError) as error:
                print(f"{name}: {error}", file=sys.stderr)
                cells, is_harm, is_miss = ["", "", "failed", "", ""], True, name in BY_HAND
        print(f"| {' | '.join(map(str, [f'`{name}`', *cells]))} |", flush=True)
        harms, misses = harms + is_harm, misses + is_miss
    sys.exit(bool(harms or misses > 1))


if __name__ == "__main__":
    main()
