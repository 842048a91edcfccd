"""How the time and the memory are shared out. All of it is pure."""

import math
from dataclasses import dataclass

from syncscope.timing.interval import FEWEST_ROUNDS, MOST_ROUNDS_AT_ONCE
from syncscope.timing.measured import Memory

# With no budget given: as a rule; while a gate cannot tell; and for the first rounds.
USUAL_SECONDS, GATE_SECONDS, LONGEST_SECONDS = 55, 240, 600
OPENING_STEPS = 64
_LEAST_TURNS_SECONDS, _LEAST_RARE_SECONDS = 12, 4  # With no budget given, however long the start took
_WANTED_STEPS, _MOST_RARE_SECONDS = 200, 30  # Slow steps get more time for a verdict.
_MANY_CORES = 8
_CUDA_CONTEXT = 800_000_000
_HEADROOM = 1.5  # Evaluation and fragmentation take more than the first steps did.


@dataclass(frozen=True)
class Budget:
    given: float | None
    usual: float = USUAL_SECONDS
    longest: float = LONGEST_SECONDS

    @property
    def limit(self) -> float:
        return self.given or self.longest

    @property
    def aim(self) -> float:
        return self.given or self.usual

    @property
    def opening_seconds(self) -> float:
        return min(max(self.aim / 20, 1), 3)

    def turns_seconds(self, elapsed: float, explores_later: bool) -> float:
        """For all the runs of a wave."""
        share = max(self.aim - elapsed, 0) * (0.5 if explores_later else 0.9)
        return share if self.given else max(share, _LEAST_TURNS_SECONDS)

    def rare_seconds(self, elapsed: float, step: int, pace_s: float) -> float:
        """For the first run of each version, from `step` on. The envelope's runs may need as long again."""
        share = min(max(self.aim - elapsed, 0) * 0.35, max(8, self.aim / 4))
        wanted = min((_WANTED_STEPS - step) * pace_s, _MOST_RARE_SECONDS)
        return share if self.given else max(share, wanted, _LEAST_RARE_SECONDS)

    def allows_wave(self, elapsed: float, cost: float, rounds: int, gate_is_open: bool) -> bool:
        is_needed = rounds < FEWEST_ROUNDS
        return elapsed + cost < (
            self.given or (self.longest if is_needed else GATE_SECONDS if gate_is_open else self.aim)
        )

    def further_rounds(self, elapsed: float, cost: float) -> int:
        """How many more rounds may join the first, at `cost` seconds each. One is worth a risk: it is the envelope."""
        left = self.limit - elapsed
        return max(int(0.6 * left / cost), int(left > cost))


def rounds_at_once(cores: int) -> int:
    return MOST_ROUNDS_AT_ONCE if starts_all_at_once(cores) else FEWEST_ROUNDS


def starts_all_at_once(cores: int) -> bool:
    """On a few cores the first two runs go first, so that a short budget has something to show."""
    return cores >= _MANY_CORES


def rounds_that_fit(pair: list[Memory | None], ranks: int, host_free: int, host_need: int) -> int:
    """Beside a pair that is running. Its ranks may share a GPU."""
    fit = host_free / (_HEADROOM * host_need) if host_need > 0 else math.inf
    if gpus := [each for each in pair if each]:
        need = sum(_HEADROOM * each.reserved + _CUDA_CONTEXT * ranks for each in gpus)
        fit = min(fit, min(each.free for each in gpus) / need)
    return int(min(fit, MOST_ROUNDS_AT_ONCE))


def steps_for(seconds: float, pace_s: float, least: int = 1) -> int:
    return max(math.ceil(seconds / pace_s), least)
