"""Measures whole processes of syncscope and its peers, and prints the table in docs/results.md."""

import argparse
import gzip
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
SMALL = HERE.parent / "traces/loss_item/before.pt.trace.json.gz"
COPIES_FOR_100_MB = 150  # Of SMALL
# Units in a step, and then ten times as many
GROWTH = {"syncs": 1000, "sites": 500, "frames": 100, "streams": 500, "threads": 500}

JSON_LOAD = "import gzip, json, sys; json.load(gzip.open(sys.argv[1]))"
PEERS = {
    "torch-tb-profiler": """
import sys, tempfile
from torch_tb_profiler.profiler.data import RunProfileData
from torch_tb_profiler.profiler.run_generator import RunGenerator
with tempfile.TemporaryDirectory() as cache:
    RunGenerator("worker", 0, RunProfileData.parse("worker", 0, sys.argv[1], cache)).generate_run_profile()
""",
    "HolisticTraceAnalysis": """
import os, sys
from hta.trace_analysis import TraceAnalysis
analysis = TraceAnalysis(trace_files={0: sys.argv[1]}, trace_dir=os.path.dirname(sys.argv[1]))
analysis.get_temporal_breakdown(visualize=False)
analysis.get_idle_time_breakdown(visualize=False)
""",
}


class Cost(NamedTuple):
    seconds: float
    mib: float


def run_once(command: list[str]) -> Cost:
    with tempfile.TemporaryFile() as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            errors.seek(0)
            sys.exit(f"{command[0]} failed on {command[-1]}:\n{errors.read().decode(errors='replace')[-2000:]}")
    return Cost(seconds, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))


def measure(commands: dict[str, list[str]], repeats: int) -> dict[str, Cost]:
    """Median costs. The commands take turns, so that a slow spell of the machine falls on all of them."""
    rounds = [[run_once(command) for command in commands.values()] for _ in range(repeats)]
    by_command = zip(commands, zip(*rounds, strict=True), strict=True)
    return {name: Cost(*map(statistics.median, zip(*costs, strict=True))) for name, costs in by_command}


def analyze(trace: Path, format_name: str = "json") -> list[str]:
    return [sys.executable, "-m", "syncscope", "analyze", "--format", format_name, str(trace)]


def export(trace: Path, format_name: str) -> list[str]:
    return [sys.executable, "-m", "syncscope", "export", "--format", format_name, "-o", os.devnull, str(trace)]


def write_trace(*arguments: object) -> None:
    # In another process, because a child's peak memory starts from its parent's.
    subprocess.run([sys.executable, HERE / "speed_traces.py", *map(str, arguments)], check=True)


def default_large_trace(folder: Path) -> Path:
    plain, packed = folder / "large.json", folder / "large.pt.trace.json.gz"
    write_trace("repeat", SMALL, COPIES_FOR_100_MB, plain)
    with plain.open("rb") as source, gzip.open(packed, "wb", compresslevel=6) as target:
        shutil.copyfileobj(source, target)
    return packed


def unpacked_mb(trace: Path) -> float:
    with gzip.open(trace) as file:
        return file.seek(0, os.SEEK_END) / 1e6


def print_row(trace: str, tool: str, cost: Cost, note: str = "") -> None:
    print(f"| {trace} | {tool} | {cost.seconds:.2f} | {cost.mib:.0f} | {note} |", flush=True)


def ratios(cost: Cost, base: Cost, name: str) -> str:
    return f"1/{base.seconds / cost.seconds:.1f} of the time and {cost.mib / base.mib:.2f} of the memory of {name}"


def compare(large: Path, peer_python: str | None, folder: Path, repeats: int) -> None:
    tenfold = folder / "tenfold.json"
    write_trace("repeat", large, 10, tenfold)
    commands = {"syncscope": analyze(large), "`json.load`": [sys.executable, "-c", JSON_LOAD, str(large)]}
    peers = {name: [peer_python, "-c", program, str(large)] for name, program in PEERS.items() if peer_python}
    costs = measure({**commands, **peers, "tenfold": analyze(tenfold)}, repeats)
    ours, size = costs["syncscope"], tenfold.stat().st_size

    title = f"Large ({unpacked_mb(large):.0f} MB, gzipped)"
    print_row(title, "syncscope", ours)
    for name in ["`json.load`", *peers]:
        print_row(title, name, costs[name], f"syncscope takes {ratios(ours, costs[name], 'this')}")
    others = {f"syncscope, {name}": analyze(large, name) for name in ("text", "html")}
    others |= {f"syncscope, {name}": export(large, name) for name in ("perfetto", "graphml")}
    for name, cost in measure(others, repeats).items():
        print_row(title, name, cost)
    growth = costs["tenfold"].seconds / ours.seconds
    print_row(f"Tenfold ({size / 1e6:,.0f} MB, plain)", "syncscope", costs["tenfold"], f"{growth:.1f} times the time")
    tenfold.unlink()


def grow(dimension: str, count: int, folder: Path, least: Path, repeats: int) -> None:
    traces = {size: folder / f"{dimension}-{size}.json" for size in (count, 10 * count)}
    for size, path in traces.items():
        write_trace(dimension, size, path)
    start_up, few, many = measure({path.name: analyze(path) for path in (least, *traces.values())}, repeats).values()
    each = " a step" if dimension == "syncs" else ""
    print_row(f"{count:,} {dimension}{each}", "syncscope", few)
    growth = (many.seconds - start_up.seconds) / max(few.seconds - start_up.seconds, 0.01)
    print_row(f"{10 * count:,} {dimension}{each}", "syncscope", many, f"{growth:.1f} times the time after start-up")
    if dimension == "sites":
        page = measure({"html": analyze(traces[10 * count], "html")}, repeats)["html"]
        print_row(f"{10 * count:,} sites", "syncscope, html", page)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--large", type=Path, help="a gzipped Kineto trace (default: a bundled one, repeated to 100 MB)"
    )
    parser.add_argument("--peer-python", help="a Python that has torch-tb-profiler and traceinsight installed")
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    print(f"{processor()}, {os.cpu_count()} cores, Python {platform.python_version()}, median of {options.repeats}.\n")
    print("| Trace | Tool | Seconds | Peak MiB | Comparison |\n|---|---|--:|--:|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # Bytecode is cached as it is after an install, even where the environment forbids writing it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
        large = options.large.resolve() if options.large else default_large_trace(folder)
        run_once(analyze(large))
        for program in PEERS.values() if options.peer_python else ():
            run_once([options.peer_python, "-c", program, str(SMALL)])

        compare(large, options.peer_python, folder, options.repeats)
        write_trace("syncs", 1, least := folder / "least.json")
        small, start_up = measure({"small": analyze(SMALL), "least": analyze(least)}, options.repeats).values()
        print_row(f"Small ({unpacked_mb(SMALL):.1f} MB, gzipped)", "syncscope", small)
        print_row("Start-up (50 events)", "syncscope", start_up)
        for dimension, count in GROWTH.items():
            grow(dimension, count, folder, least, options.repeats)


if __name__ == "__main__":
    main()
