"""How often `syncscope bench` sees a difference that is not there, and misses one that is. Needs only a CPU.

Usage: python benchmarks/bench_trials.py [--trials 20] [--budget SECONDS] [--at-once N] [--only same|slow] [--waiting]

A step of the script is ten equal pieces of work on one core. The slow version does eleven. With --waiting
a piece is a sleep of 3 ms, as if for a device, which the load on the machine disturbs less.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import syncscope

SCRIPT = """
import time, torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 256))
x = torch.randn(64, 256)
with torch.no_grad():
    while True:
        {work}
        model(x)
"""
# Only the call of the whole model ends a step.
COMPUTING = "for _ in range({pieces} - 1): model[2].forward(model[1].forward(model[0].forward(x)))"
WAITING = "time.sleep({pieces} * 0.003)"
TITLES = {"same": "Against itself, called different", "slow": "10% slower, found"}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--budget", type=float)
    parser.add_argument("--at-once", type=int, default=1)
    parser.add_argument("--only", choices=["same", "slow"])
    parser.add_argument("--waiting", action="store_true")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scripts = {"same": Path(folder, "same.py"), "slow": Path(folder, "slow.py")}
        script = SCRIPT.format(work=WAITING if options.waiting else COMPUTING)
        scripts["same"].write_text(script.format(pieces=10))
        scripts["slow"].write_text(script.format(pieces=11))

        def trial(kind):
            result = syncscope.bench(scripts["same"], scripts[kind], budget=options.budget)
            low, high = result.speedup_range or (0, 0)
            print(
                f"{kind}: {result.speedup:.3f}x ({low:.3f} to {high:.3f}), {result.rounds} rounds, "
                f"{result.elapsed_s:.0f} s, load {os.getloadavg()[0]:.1f}",
                flush=True,
            )
            return result

        for kind in [options.only] if options.only else scripts:
            with ThreadPoolExecutor(options.at_once) as pool:
                results = list(pool.map(trial, [kind] * options.trials))
            differing = sum(not each.within_noise and (kind == "same" or each.speedup < 1) for each in results)
            seconds = [each.elapsed_s for each in results]
            print(f"{TITLES[kind]}: {differing} of {len(results)}")
            print(f"A trial took {statistics.median(seconds):.0f} s, and at most {max(seconds):.0f} s")


if __name__ == "__main__":
    main()
