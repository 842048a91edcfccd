"""How often `syncscope bench` sees a difference that is not there, and misses one that is. Needs only a CPU.

Usage: python benchmarks/bench_trials.py [--trials 20] [--budget SECONDS] [--at-once N]

A step of the script is ten equal pieces of work on one core. The slow version does eleven.
"""

import argparse
import os
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import syncscope

SCRIPT = """
import torch

torch.set_num_threads(1)
model = torch.nn.Sequential(torch.nn.Linear(256, 256), torch.nn.GELU(), torch.nn.Linear(256, 256))
x = torch.randn(64, 256)
with torch.no_grad():
    while True:
        for piece in range({pieces} - 1):
            model[2].forward(model[1].forward(model[0].forward(x)))  # No step ends here.
        model(x)
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--budget", type=float)
    parser.add_argument("--at-once", type=int, default=1)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        scripts = {"same": Path(folder, "same.py"), "slow": Path(folder, "slow.py")}
        scripts["same"].write_text(SCRIPT.format(pieces=10))
        scripts["slow"].write_text(SCRIPT.format(pieces=11))

        def trial(kind):
            result = syncscope.bench(scripts["same"], scripts[kind], budget=options.budget)
            low, high = result.speedup_range or (0, 0)
            print(
                f"{kind}: {result.speedup:.3f}x ({low:.3f} to {high:.3f}), {result.rounds} rounds, "
                f"{result.elapsed_s:.0f} s, load {os.getloadavg()[0]:.1f}",
                flush=True,
            )
            return result

        with ThreadPoolExecutor(options.at_once) as pool:
            results = list(pool.map(trial, ["slow"] * options.trials + ["same"] * options.trials))

    slow, same = results[: options.trials], results[options.trials :]
    print(f"Against itself, called different: {sum(not each.within_noise for each in same)} of {len(same)}")
    print(f"10% slower, found: {sum(not each.within_noise and each.speedup < 1 for each in slow)} of {len(slow)}")
    seconds = [each.elapsed_s for each in results]
    print(f"A trial took {statistics.median(seconds):.0f} s, and at most {max(seconds):.0f} s")


if __name__ == "__main__":
    main()
