"""A trial, as seen from inside the script's interpreter. Imports only the standard library, and torch once it is in."""

import atexit
import faulthandler
import os
import random
import signal
import sys
from pathlib import Path
from typing import Any

from syncscope.inside.after_import import after_import
from syncscope.timing.inside import sources
from syncscope.timing.inside.orders import STACK, VARIABLE, Orders

_SEED = 0


def install() -> None:
    if VARIABLE not in os.environ:
        return
    folder = Path(os.environ[VARIABLE])
    orders = Orders.read(folder)
    # This signal is ignored by default, and no trainer has a use for it.
    faulthandler.register(signal.SIGURG, os.open(folder / STACK, os.O_WRONLY | os.O_APPEND | os.O_CREAT), False)
    sources.install(orders)
    if orders.seed:
        random.seed(_SEED)
    after_import("torch", lambda: _watch(folder, orders))


def _watch(folder: Path, orders: Orders) -> None:
    from syncscope.timing.inside.checkpoints import Checkpoints
    from syncscope.timing.inside.stopwatch import Stopwatch

    if orders.seed:
        _seed_libraries()
    if orders.keep_checkpoints:
        Checkpoints(folder / "checkpoints").install()
    atexit.register(Stopwatch(folder, orders).finish)


def _seed_libraries() -> None:
    """A script that sets its own seeds does so later, and keeps them."""
    import torch

    seed = _SEED + int(rank) if (rank := os.environ.get("RANK", "")).isdecimal() else _SEED
    torch.manual_seed(seed)
    numpy: Any = sys.modules.get("numpy")
    if numpy:
        numpy.random.seed(seed)
        numpy.random.bit_generator.randbits = random.Random(seed).getrandbits  # For default_rng() with no seed
