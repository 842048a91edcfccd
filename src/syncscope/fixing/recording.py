"""Records a command for a few steps, in its workspace, and analyzes that."""

import os
import time
from dataclasses import replace
from pathlib import Path

from syncscope.analysis import Analysis, analyze_paths
from syncscope.errors import FileError
from syncscope.inside.orders import variables_for
from syncscope.inside.recorder import settings as recorder
from syncscope.inside.recorder.launch import orders_for
from syncscope.inside.recorder.notes import Notes
from syncscope.running import Command, scratch, start
from syncscope.running.recording import until_stopped, why_no_trace
from syncscope.timing import ScriptError, Settings

_WATCHED_STEPS = 4  # For the facts. A gradient scaler often skips the first two updates.


def record(command: Command, settings: Settings) -> Analysis:
    """Raises ScriptError if the program fails or hangs."""
    seconds = max(settings.budget or 0, settings.timeout)
    with scratch.new_folder() as name:
        folder = Path(name).resolve()
        steps: recorder.Steps = None if settings.step_on == "none" else "auto"
        chosen = replace(recorder.Settings.chosen(folder, steps, None, None), skip=_WATCHED_STEPS)
        orders = orders_for(chosen, True, folder, moves_to=folder)
        variables = variables_for({**os.environ, **command.variables}, settings.step_on, recorder=orders)
        with start(command, variables, [folder], protected=settings.keep_checkpoints) as program:
            code = until_stopped(program, Notes(folder), time.monotonic() + seconds)
            traces = sorted(folder.glob(f"[!.]*{recorder.TRACE_SUFFIX}"))
            if code is None and not traces:
                summary = f"{command.label} had no step to record in {seconds:g} s; raise --budget if it starts slowly"
                raise ScriptError("before", summary, program.stack())
            if code:
                raise ScriptError("before", f"{command.label} failed with exit code {code}", program.last_words())
        if not traces:
            raise FileError(command.label, f"no step was recorded. {why_no_trace(Notes(folder), 0)}".strip())
        analysis = analyze_paths(traces, workers=1)
        analysis.study()  # While the file is there
        return analysis
