"""What the agent is to do, passed on in the environment to every process that a command starts."""

import json
import os
from collections.abc import Mapping
from typing import Any

VARIABLE = "SYNCSCOPE_ORDERS"
STEP_SOURCES = ("optimizer", "loader", "forward")  # The best first

_BOOT = os.path.join(os.path.dirname(__file__), "boot")


def variables_for(environment: Mapping[str, str], step_on: str, **listeners: Any) -> dict[str, str]:
    """What to add to `environment`. Each keyword names a listener in `agent.py`, and holds its orders as JSON data."""
    return {
        "PYTHONPATH": os.pathsep.join(filter(None, (_BOOT, environment.get("PYTHONPATH")))),
        VARIABLE: json.dumps({"step_on": step_on, "listeners": listeners}, default=str),
    }
