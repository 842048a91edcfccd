"""What a run and the command say to each other: lines of JSON, over a socket in a folder that they share.

A process sends `hello`, `loop`, `step`, `pause` and `end`. After `hello` and `pause` it waits for an order.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

SOCKET = "socket"
ADMITTED = "admitted"  # Once this file is there, the run may use the GPU.
FLOAT32_ERROR = 2.0**-16  # Long sums in another order are off by many times one rounding.


class Order(NamedTuple):
    until: int | None  # Pause after this step. None is never.
    is_observed: bool
    loop: int = 0  # Not before so many loops have begun
    is_settled: bool = False  # A loop that takes over from now on does not count its steps anew.
    shorten: int | None = None  # Passes under way skip to their last batch after so many.
    variation: Mapping[str, Any] = {}  # How a run of the envelope is to differ
    look_ahead: bool = False  # Take no step, and run the schedulers ahead.
