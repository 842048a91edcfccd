"""How many planted mistakes `syncscope bench` catches, and how many harmless edits it lets pass.

Usage: python benchmarks/bench_mistakes.py [--precision bf16] [--at-once N] [--budget SECONDS] [CHANGE ...]

Each mistake comes with a fused optimizer, so that its results differ by rounding as well.
"""

import argparse
import runpy
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from syncscope import SyncscopeError, timing
from syncscope.running import Command

PROGRAM = Path(__file__).resolve().with_name("mistakes") / "train.py"


def main():
    listed = runpy.run_path(str(PROGRAM))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("changes", nargs="*", default=listed["MISTAKES"] + listed["HARMLESS"])
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--budget", type=float)
    options = parser.parse_args()

    def is_right(change):
        is_mistake = change in listed["MISTAKES"]
        before, after = (
            Command.parse([str(PROGRAM)], variables={"PRECISION": options.precision, "CHANGE": each})
            for each in ("", f"fused+{change}" if is_mistake else change)
        )
        try:
            settings = timing.Settings(options.budget, precision=1)
            found = timing.compare(before, after, settings, give_up=lambda so_far: so_far.results.status == "different")
        except SyncscopeError as error:
            print(f"WRONG {change}: {error}", flush=True)
            return False
        results = found.results
        right = results.status != "unknown" and (results.status == "different") == is_mistake
        print(
            f"{'right' if right else 'WRONG'} {change}: {results.status}, {found.elapsed_s:.0f} s. {results.message}",
            flush=True,
        )
        return right

    with ThreadPoolExecutor(options.at_once) as pool:
        right = dict(zip(options.changes, pool.map(is_right, options.changes), strict=True))
    for title, names in (("Mistakes caught", listed["MISTAKES"]), ("Harmless edits passed", listed["HARMLESS"])):
        tried = [right[name] for name in names if name in right]
        print(f"{title}: {sum(tried)} of {len(tried)}")


if __name__ == "__main__":
    main()
