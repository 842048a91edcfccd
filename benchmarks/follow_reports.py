"""Records each script in programs/, and again after the edit in programs/by-report/ that its report asks for.

Usage: python benchmarks/follow_reports.py FOLDER [PROGRAM ...]     Needs a GPU. FOLDER gets the recordings and reports.

All run at once, so the step times are rough. bench_programs.py --edits by-report times the edits properly.
"""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench_programs import PROGRAMS, edited


def record(script):
    command = [sys.executable, "-m", "syncscope", "run", "--stop", "-o", script.with_suffix(""), script]
    with script.with_suffix(".txt").open("w") as report:
        code = subprocess.run(command, stdout=report, stderr=subprocess.STDOUT).returncode
    print(f"{script.name}: exit {code}", flush=True)
    return code


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    scripts = {}
    for name in sys.argv[2:] or sorted(path.stem for path in PROGRAMS.glob("*.py")):
        scripts[folder / f"{name}_before.py"] = (PROGRAMS / f"{name}.py").read_text()
        scripts[folder / f"{name}_after.py"] = edited(name, "by-report")
    for script, text in scripts.items():
        script.write_text(text)
    with ThreadPoolExecutor(len(scripts)) as pool:
        sys.exit(any(list(pool.map(record, scripts))))
