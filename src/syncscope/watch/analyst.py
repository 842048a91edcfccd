"""The process behind `report_handler`. Arguments: the log directory, the folder of reports, and the formats."""

import json
import os
import sys
from pathlib import Path

from syncscope.errors import SyncscopeError
from syncscope.render.plain import printable
from syncscope.watch.folder import ReportFolder
from syncscope.watch.reporter import report_trace


def main() -> None:
    if hasattr(os, "nice"):
        os.nice(10)  # The job's own threads come first
    logs, folder, formats = Path(sys.argv[1]), ReportFolder(Path(sys.argv[2])), sys.argv[3:]
    for line in sys.stdin:
        if (name := json.loads(line)) is None:
            return
        try:
            entry = report_trace(logs / name, logs, (logs / name).stat(), folder, formats, may_grow=False)
            print(printable(f"{entry.state}: {entry.trace}: {entry.message}"), flush=True)
        except (OSError, SyncscopeError) as error:
            print(printable(f"failed: {name}: {error}"), flush=True)


if __name__ == "__main__":
    main()
