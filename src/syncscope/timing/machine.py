"""The machine that the runs share. Tests put a simulated one in its place."""

import select
import time
from collections.abc import Sequence

import psutil

from syncscope.running import Command
from syncscope.support.cores import usable_cores
from syncscope.timing.measured import Measured
from syncscope.timing.runs import Run
from syncscope.timing.settings import Settings

_POLL_SECONDS = 0.1


class Machine:
    @property
    def cores(self) -> int:
        return usable_cores()

    def now(self) -> float:
        return time.monotonic()

    def free_memory(self) -> int:
        return int(psutil.virtual_memory().available)

    def start(self, measured: Measured, command: Command, settings: Settings, seed_offset: int) -> Run:
        return Run(measured, command, settings, seed_offset)

    def wait_for(self, runs: Sequence[Run]) -> None:
        select.select([line for run in runs for line in run.lines], [], [], _POLL_SECONDS)
