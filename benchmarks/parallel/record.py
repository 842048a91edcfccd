"""Time and record the programs of programs.py, with all ranks on one GPU.

Usage: python benchmarks/parallel/record.py OUTPUT_DIR [--untimed] [PROGRAM ...]

NCCL refuses two ranks on one GPU of one host. With its own NCCL_HOSTID each rank counts as another host, and they talk
over the loopback. The jobs of each world size warm up together and then take turns, since starting is most of their
time. A job times all its programs before it records any, because a profiler slows later launches even once stopped.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
from programs import DEVICE, PROGRAMS

ROUNDS, STEPS = 3, 2


def settle():
    dist.all_reduce(flag := torch.zeros(1, device=DEVICE))
    flag.item()


def step_ms(step):
    settle()
    began = time.perf_counter()
    for _ in range(STEPS):
        step()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - began) / STEPS * 1000


def slowest_rank(value):
    dist.all_reduce(most := torch.tensor(value, device=DEVICE), dist.ReduceOp.MAX)
    return round(most.item(), 3)


def record(step, folder):
    folder.mkdir(exist_ok=True)
    with torch.profiler.profile(
        schedule=torch.profiler.schedule(wait=0, warmup=1, active=5),
        on_trace_ready=lambda done: done.export_chrome_trace(str(folder / f"rank{dist.get_rank()}.pt.trace.json")),
    ) as profiler:
        settle()
        for _ in range(6):
            step()
            profiler.step()


def wait_until(is_over):
    while not is_over():
        time.sleep(0.02)


def run_rank(options):
    signals, rank, steps = Path(options.signals), int(os.environ["RANK"]), {}
    backend, size = "nccl" if DEVICE.type == "cuda" else "gloo", int(os.environ["WORLD_SIZE"])
    # Not as_uri(): torch does not unquote the path, and waits for a folder whose name has "%2B" for "+".
    dist.init_process_group(backend, f"file://{signals}/store", rank=rank, world_size=size)
    for name in options.programs:
        steps[name] = PROGRAMS[name][1]()
        step_ms(steps[name])
        print(time.strftime("%X"), name, flush=True)
        if options.untimed:
            record(steps.pop(name), options.output / name)
    (signals / "ready").touch()
    wait_until((signals / "go").exists)
    rounds = [{name: slowest_rank(step_ms(step)) for name, step in steps.items()} for _ in range(ROUNDS)]
    gpu = torch.cuda.get_device_name() if DEVICE.type == "cuda" else None
    with (options.output / "timings.jsonl").open("a") as log:
        for name in steps if rank == 0 else []:
            row = {"name": name, "step_ms": [each[name] for each in rounds], "gpu": gpu, "torch": torch.__version__}
            print(json.dumps(row), file=log)
    for name, step in steps.items():
        if "+" not in name:
            record(step, options.output / name)
    # A rank that leaves after a collective can break it for one that is still in it, so they part by files.
    (signals / f"done{rank}").touch()
    wait_until(lambda: len(list(signals.glob("done*"))) == size)
    os._exit(0)  # Taking NCCL down would only delay the next job.


class Job:
    def __init__(self, options, size, names, signals):
        self.signals = signals
        signals.mkdir()
        shared = {"WORLD_SIZE": str(size), "LOCAL_RANK": "0", "OMP_NUM_THREADS": "1"}
        shared |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
        command = [sys.executable, __file__, options.output, *names, "--signals", signals]
        self.ranks = [
            subprocess.Popen(
                command + ["--untimed"] * options.untimed,
                env=os.environ | shared | {"RANK": str(rank), "NCCL_HOSTID": f"host{rank}"},
            )
            for rank in range(size)
        ]

    def has_failed(self):
        return any(each.poll() for each in self.ranks)

    def is_ready(self):
        return (self.signals / "ready").exists() or self.has_failed()

    def finish(self):
        (self.signals / "go").touch()
        wait_until(lambda: self.has_failed() or all(each.poll() == 0 for each in self.ranks))
        for process in self.ranks:
            process.kill()
        return not any(process.wait() for process in self.ranks)


def main(options):
    options.output.mkdir(parents=True, exist_ok=True)
    shares = {}
    for name in options.programs or [name for name in PROGRAMS if "+" not in name or not options.untimed]:
        shares.setdefault((PROGRAMS[name][0], name.startswith("zero")), []).append(name)
    with tempfile.TemporaryDirectory() as folder:
        jobs = [Job(options, key[0], names, Path(folder, names[0])) for key, names in shares.items()]
        wait_until(lambda: all(job.is_ready() for job in jobs))
        finished = [job.finish() for job in jobs]
    return 0 if all(finished) else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("output", type=Path)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM")
    parser.add_argument("--untimed", action="store_true", help="Only record, with all jobs at once.")
    parser.add_argument("--signals", help=argparse.SUPPRESS)
    arguments = parser.parse_intermixed_args()
    sys.exit(run_rank(arguments) if arguments.signals else main(arguments))
