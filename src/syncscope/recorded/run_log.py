"""What the recorder's watch over a whole run gathered. Steps have the numbers of the trace's `ProfilerStep#N`.

A step's time is that between two CUDA events, which follows the slower of the host and the GPU, or else the host's.
"""

from dataclasses import dataclass

from msgspec import Struct

from syncscope.trace import SourceFrame

Stack = tuple[SourceFrame, ...]  # Outermost first, with calling lines


@dataclass(frozen=True, slots=True)
class StatementFrame(SourceFrame):
    """A frame of the user's own code. Of a compound statement, such as `if` or `for`, it has the header."""

    statement: str = ""  # Whole lines as the file has them, indentation and comments included
    statement_line: int = 0  # The first of them


class Stretch(Struct, frozen=True):
    """Steps in a row: one in a short run, and more as the run grows."""

    first_step: int
    steps: int  # Those that were timed
    total_ns: int
    host_ns: int
    longest_ns: int


class SlowSteps(Struct, frozen=True):
    """Steps that took clearly longer than those around them."""

    count: int
    total_ns: int
    excess_ns: int  # Beyond the usual step
    latest: tuple[tuple[int, int], ...]  # Number and excess, in order


class SampledPlace(Struct, frozen=True):
    """Where samples found the loop's thread. The stack ends at the outermost call of a module, if it has one."""

    stack: Stack
    collecting: bool  # The garbage collector was running
    usual_ns: int
    slow_ns: int
    slow_samples: int
    slow_steps: int
    latest: tuple[int, ...]  # The last of those slow steps, in order


class CountedSync(Struct, frozen=True):
    """A sync site. The last `depth` frames tell it from others; those above them are from its first sync."""

    stack: Stack
    depth: int
    count: int  # In the run's `counted_steps`
    steps: int  # How many of those had it
    latest: tuple[int, ...]  # The last of those steps, in order
    blocked_ns: int  # In the timed steps, estimated from samples
    blocked_samples: int


class WatchedRun(Struct, frozen=True):
    stretches: tuple[Stretch, ...]  # In order, and never empty
    median_ns: int
    on_gpu: bool  # Whether CUDA events timed the steps
    end_step: int  # One past the last step
    untimed: tuple[range, ...]  # Steps that ran under a profiler
    window: range  # The steps of this trace
    window_host_ns: tuple[int, ...]  # Their times, under the profiler
    slow: SlowSteps
    places: tuple[SampledPlace, ...]
    counted_steps: int  # Steps whose syncs were counted: a random share where they are many, and 0 if none could be
    syncs: tuple[CountedSync, ...]
