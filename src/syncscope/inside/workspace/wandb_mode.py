"""`wandb.init(mode="online")` overrides WANDB_MODE, so a trial could add its steps to a real run."""

import functools
import sys
from typing import Any

from syncscope.inside.after_import import after_import


def keep_disabled() -> None:
    after_import("wandb", _override_mode)


def _override_mode() -> None:
    wandb: Any = sys.modules["wandb"]
    if not (init := getattr(wandb, "init", None)):  # The folder of logs named wandb can be imported too.
        return

    @functools.wraps(init)
    def disabled(*arguments: Any, **options: Any) -> Any:
        return init(*arguments, **{**options, "mode": "disabled"})

    wandb.init = disabled
