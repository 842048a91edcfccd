"""Figures in words."""

from collections.abc import Sequence
from itertools import groupby


def ms(value: float) -> str:
    if not value:
        return "0"
    if value < 0.1:
        return f"{value * 1000:.0f} µs"
    return f"{value:,.0f} ms" if value >= 100 else f"{value:.1f} ms" if value >= 1 else f"{value:.2f} ms"


def size(nbytes: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if nbytes >= scale:
            return f"{nbytes / scale:.1f} {unit}"
    return counted(round(nbytes), "byte")


def counted(number: float, noun: str, ending: str = "s") -> str:
    figure = f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
    return f"{figure} {noun}" if figure == "1" else f"{figure} {noun}{ending}"


def rank_list(ranks: Sequence[int]) -> str:
    """Sorted ranks as "0-3, 7"."""
    runs = [[rank for _, rank in run] for _, run in groupby(enumerate(ranks), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
