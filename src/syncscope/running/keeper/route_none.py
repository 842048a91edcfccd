"""No protection: the program writes for real. The agent shows it the edited sources."""

import os

from syncscope.inside.workspace import EDITED
from syncscope.running.keeper.plan import Plan, Workspace, lay


def build(plan: Plan) -> Workspace:
    for path, text in plan.sources.items():
        lay(f"{plan.scratch}/{EDITED}{path}", text)
    return Workspace(plan.argv, plan.environment, lambda: os.chdir(plan.directory))
