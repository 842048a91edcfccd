"""`syncscope bench` on the scripts in programs/, each against its model-written edit. Needs a GPU.

Usage: python benchmarks/bench_programs.py [--budget SECONDS] [--together] [--edits by-report] [-o FOLDER] [PROGRAM ...]

With --together the comparisons share the GPU, so only their verdicts count, and not their times.
"""

import argparse
import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import syncscope

PROGRAMS = Path(__file__).with_name("programs")


def edited(name, edits="reference"):
    return patched((PROGRAMS / f"{name}.py").read_text(), (PROGRAMS / edits / f"{name}.patch").read_text())


def patched(text, diff):
    for hunk in re.split(r"^@@.*\n", diff, flags=re.MULTILINE)[1:]:
        old, new = ("".join(line[1:] for line in hunk.splitlines(True) if line[0] != sign) for sign in "+-")
        assert text.count(old) == 1, f"this does not apply:\n{hunk}"
        text = text.replace(old, new)
    return text


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", metavar="PROGRAM", nargs="*", default=sorted(p.stem for p in PROGRAMS.glob("*.py")))
    parser.add_argument("--budget", type=float)
    parser.add_argument("--edits", choices=["reference", "by-report"], default="reference")
    parser.add_argument("--together", action="store_true")
    parser.add_argument("-o", "--output", type=Path, help="A folder for each comparison's JSON.")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        afters = {name: folder / f"{name}_edited.py" for name in options.names}
        for name, after in afters.items():
            after.write_text(edited(name, options.edits))

        def compare(name):
            try:
                result = syncscope.bench(PROGRAMS / f"{name}.py", afters[name], budget=options.budget)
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
