"""`syncscope bench` on the scripts in programs/, each against its edit in programs/by-hand/. Needs a GPU.

Usage: python benchmarks/bench_programs.py [--budget SECONDS] [--together] [--edits by-report] [-o FOLDER] [PROGRAM ...]

Compile caches are warmed first. Most of the time goes to imports, so --together runs the comparisons at once, and
has their processes take turns at the GPU.
"""

import argparse
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import syncscope
from syncscope.timing.places import Place
from syncscope.timing.trial import Runner
from syncscope.timing.versions import Settings, Version

PROGRAMS = Path(__file__).with_name("programs")
WARM_STEPS = 40
WARM_SECONDS = 600


def take_turns():
    """For all trials and recordings that start from now on."""
    turns = str(Path(__file__).resolve().with_name("turns"))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [turns, os.environ.get("PYTHONPATH")]))


def edited(name, edits="by-hand"):
    return patched((PROGRAMS / f"{name}.py").read_text(), (PROGRAMS / edits / f"{name}.patch").read_text())


def patched(text, diff):
    for hunk in re.split(r"^@@.*\n", diff, flags=re.MULTILINE)[1:]:
        old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != sign) for sign in "+-")
        assert text.count(old) == 1, f"this does not apply:\n{hunk}"
        text = text.replace(old, new)
    return text


def warm(script):
    runner = Runner("after", Version(str(script)), Place(script.parent, script.name), Settings())
    trial = runner.run(time.monotonic() + WARM_SECONDS, lambda trial: False, stop_after=WARM_STEPS)
    print(f"{script.name} with cold caches: {trial.wall_s:.0f} s for {WARM_STEPS} steps", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="PROGRAM", nargs="*", default=sorted(p.stem for p in PROGRAMS.glob("*.py")))
    parser.add_argument("--budget", type=float)
    parser.add_argument("--edits", choices=["by-hand", "by-report"], default="by-hand")
    parser.add_argument("--together", action="store_true")
    parser.add_argument("-o", "--output", type=Path, help="A folder for each comparison's JSON.")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        afters = {name: folder / f"{name}_edited.py" for name in options.names}
        for name, after in afters.items():
            after.write_text(edited(name, options.edits))
        with ThreadPoolExecutor(len(afters)) as pool:
            list(pool.map(warm, afters.values()))
        if options.together:
            take_turns()

        def compare(name):
            try:
                result = syncscope.bench(
                    PROGRAMS / f"{name}.py", afters[name], budget=options.budget, timeout=WARM_SECONDS
                )
            except syncscope.SyncscopeError as error:
                print(f"{name}: {error}", file=sys.stderr, flush=True)
                return False
            print(f"\n{name}\n{result.render()}", flush=True)
            if options.output:
                (options.output / f"{name}.json").write_text(result.render("json"))
            return True

        with ThreadPoolExecutor(len(afters) if options.together else 1) as pool:
            sys.exit(not all(list(pool.map(compare, afters))))


if __name__ == "__main__":
    main()
