"""What a CUDA graph can hold of a step, as plain data."""

from typing import Literal

from msgspec import Struct

Scope = Literal["step", "model", "none"]
Method = Literal["whole-step", "model-calls", "compile"]
Move = Literal["before", "after", "replace", "stays"]
Obstacle = Literal[
    "data-dependent-shapes",
    "varying-shapes",
    "growing-cache",
    "varying-kernels",
    "host-decides",
    "fixed-sync",
    "trainer",
    "ranks",
    "devices",
]


class WayOut(Struct, kw_only=True, frozen=True):
    """How one sync gets out of a graph. It `stays` if no way is known."""

    finding: str
    move: Move
    how: str
    in_model: bool  # Between the model's first layer and its last, or in their backward pass


class CudaGraph(Struct, kw_only=True):
    """The most that one CUDA graph can hold, once each sync has taken its way out."""

    scope: Scope
    blockers: list[str] = []  # The ids of the syncs in a step, the hardest first
    predicted_speedup: float | None = None  # Of the whole plan if `advised`, else of the graph with its blockers fixed
    speedup_range: tuple[float, float] | None = None
    advised: bool = False
    reason: str = ""  # The evidence for `scope`, and why a graph is not advised
    obstacle: Obstacle | None = None  # Why `scope` is not "step"
    ways_out: list[WayOut] = []  # One for each blocker
    method: Method | None = None
    finding: str | None = None  # The one that advises the graph
    method_speedups: dict[Method, float] = {}  # Of each that fits, with only the syncs removed that it must replace
