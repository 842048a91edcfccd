"""What one trial is to do, and the files through which it talks to the command."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

VARIABLE = "SYNCSCOPE_BENCH"  # Names the trial's folder

STEPS = "steps.jsonl"  # Grows while the script runs
STACK = "stack.txt"
STOP = "stop"  # Made by the command once it has seen enough
_ORDERS = "orders.json"


@dataclass(frozen=True)
class Orders:
    step_on: str
    stop_after: int | None  # Timed steps
    loop: int  # Stop in this loop or a later one; a loop begins whenever something else takes over the steps
    seed: bool
    keep_checkpoints: bool
    sources: dict[str, str]  # The text to run in place of each file, by its real path
    moved: tuple[str, str] | None  # A repository, and the checkout that stands in for it

    def write(self, folder: Path) -> None:
        (folder / _ORDERS).write_text(json.dumps(asdict(self)))

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / _ORDERS).read_text()))
