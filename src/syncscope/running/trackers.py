"""Keeps trials off a team's dashboards and out of its model repositories."""

import re
from collections.abc import Mapping

from syncscope.inside.workspace import hub

# Each is its tool's own documented switch.
_TRACKERS_OFF = {
    "WANDB_MODE": "disabled",
    "COMET_START_ONLINE": "0",
    "COMET_MODE": "OFFLINE",
    "NEPTUNE_MODE": "offline",
    "CLEARML_OFFLINE_MODE": "1",
    "SWANLAB_MODE": "disabled",
    "DVC_STUDIO_OFFLINE": "true",
    "HF_HUB_DISABLE_TELEMETRY": "1",
}


def with_trackers_off(environment: Mapping[str, str]) -> dict[str, str]:
    changed = {**environment, **_TRACKERS_OFF}
    if environment.get("HF_HUB_OFFLINE", "0") == environment.get("TRANSFORMERS_OFFLINE", "0") == "0":
        changed |= {"HF_HUB_OFFLINE": "1", hub.OURS: "1"}
    if re.match(r"(?!file:|sqlite:)([\w+]+:|databricks)", environment.get("MLFLOW_TRACKING_URI", "")):
        changed["MLFLOW_TRACKING_URI"] = "sqlite:///mlflow.db"  # In the workspace
        for name in ("MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID", "MLFLOW_REGISTRY_URI"):
            changed.pop(name, None)
    return changed
