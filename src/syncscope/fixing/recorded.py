"""Records a version of the script as `syncscope run --stop` would, under the guards of a trial."""

import tempfile
from dataclasses import replace
from pathlib import Path

from syncscope.analysis import Analysis, analyze_paths
from syncscope.errors import FileError
from syncscope.inside.orders import VARIABLE, variables_for
from syncscope.inside.recorder import settings as recorder
from syncscope.inside.recorder.launch import orders_for
from syncscope.timing.places import prepare
from syncscope.timing.trial import Runner
from syncscope.timing.versions import Settings, Version


def record(version: Version, settings: Settings, deadline: float) -> Analysis:
    """Raises ScriptError if the script fails."""
    with tempfile.TemporaryDirectory(prefix="syncscope-fix-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        steps: recorder.Steps = None if settings.step_on == "none" else "auto"
        orders = orders_for(recorder.Settings.chosen(folder, steps, None, None), stop=True)
        plan = variables_for({}, settings.step_on, recorder=orders)[VARIABLE]
        recorded = replace(version, variables={**version.variables, VARIABLE: plan})
        runner = Runner("recorded", recorded, prepare(version, folder), replace(settings, step_on="none"))
        runner.run(deadline, lambda trial: False)
        if not (traces := sorted(folder.glob(f"*{recorder.TRACE_SUFFIX}"))):
            raise FileError(version.name, "no step was recorded; syncscope run says why")
        return analyze_paths(traces, workers=1)
