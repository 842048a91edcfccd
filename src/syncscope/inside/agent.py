"""The one agent in a process of the user's program. It boots the listeners that the orders name."""

import importlib
import json
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from syncscope.inside import workspace
from syncscope.inside.after_import import after_import
from syncscope.inside.orders import VARIABLE

if TYPE_CHECKING:
    from syncscope.inside.steps import StepFinder, StepListener

# Each module has `boot(agent, orders)`. They boot, and hear of a step, in this order.
_LISTENERS = (
    ("trial", "syncscope.inside.trial"),
    ("recorder", "syncscope.inside.facts"),
    ("recorder", "syncscope.inside.recorder.launch"),
)


class Agent:
    def __init__(self, step_on: str) -> None:
        self.step_on = step_on
        self._steps: StepFinder | None = None

    def after_torch(self, action: Callable[[], None]) -> None:
        """The agent never imports torch first: a program may set OMP_NUM_THREADS or CUDA_VISIBLE_DEVICES before."""
        after_import("torch", action)

    @property
    def steps(self) -> "StepFinder":
        """Only once torch is in."""
        from syncscope.inside.steps import StepFinder

        self._steps = self._steps or StepFinder(self.step_on)
        return self._steps

    def listen(self, listener: "StepListener") -> None:
        self.steps.listen(listener)


def install() -> None:
    workspace.boot()
    if VARIABLE not in os.environ:
        return
    orders = json.loads(os.environ[VARIABLE])
    agent = Agent(orders["step_on"])
    for name, module in _LISTENERS:
        if name in orders["listeners"]:
            importlib.import_module(module).boot(agent, orders["listeners"][name])
