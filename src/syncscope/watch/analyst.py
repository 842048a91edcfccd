"""The process behind `report_handler`.

Each line of input is a JSON list: a trace, its log directory, the folder of reports, then the formats. An empty list
ends the input.
"""

import json
import os
import sys
from functools import cache
from pathlib import Path

from syncscope.errors import SyncscopeError
from syncscope.read.log_directory import State, TraceFile
from syncscope.render.plain import printable
from syncscope.watch.folder import ReportFolder
from syncscope.watch.reporter import report_trace


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(10)  # The job's own threads come first
    folder_at = cache(ReportFolder)
    for line in sys.stdin:
        if not (request := json.loads(line)):
            return
        trace, logs, reports = map(Path, request[:3])
        try:
            stat = trace.stat()
            file = TraceFile(trace, stat.st_size, stat.st_mtime_ns, State.FINAL)
            report_trace(file, logs, folder_at(reports), request[3:])
        except (OSError, SyncscopeError) as error:
            print(printable(f"No report for {trace}: {error}"), flush=True)


if __name__ == "__main__":
    main()
