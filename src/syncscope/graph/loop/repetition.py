"""Finds the iterations of a loop in a sequence of names."""

import numpy as np

from syncscope.graph.arrays import groups, median
from syncscope.trace import Ints, Mask

_CANDIDATES = 40


def find_iterations(tokens: Ints, preferred: Mask, weights: Ints) -> Ints | None:
    """The position at which each iteration begins, and that after the last; None where nothing repeats.

    The loop is the longest period that covers most of the sequence, so that a model's repeated layers are not taken
    for it. Where start-up has more tokens than the loop, most of their `weights` will do.
    Tokens that are `preferred` are tried first as its once-an-iteration landmark.
    """
    landmarks: dict[tuple[bool, int], list[Ints]] = {}
    for _, positions in groups(tokens):
        if len(positions) > 1:
            landmarks.setdefault((not preferred[positions[0]], len(positions)), []).append(positions)
    for key in sorted(landmarks)[:_CANDIDATES]:
        for positions in sorted(landmarks[key], key=lambda positions: int(positions[0]))[:4]:
            if (bounds := _iterations_at(tokens, positions, weights)) is not None:
                return bounds
    return None


def _iterations_at(tokens: Ints, positions: Ints, weights: Ints) -> Ints | None:
    spacing = np.diff(positions)
    period = median(spacing)
    regular = np.abs(spacing - period) <= 0.1 * period
    covers = period * len(positions) >= 0.6 * len(tokens) or (
        len(positions) > 3 and weights[positions[0] : positions[-1]].sum() > 0.6 * weights.sum()
    )
    if regular.mean() < 0.7 or not covers or period * len(positions) > len(tokens) + period // 2:
        return None
    # An iteration begins as far before the landmark as the first two agree.
    first, second = positions[:2]
    reach = min(first, period - 1)
    agree = tokens[first - reach : first][::-1] == tokens[second - reach : second][::-1]
    lead = reach if agree.all() else int(agree.argmin())
    # What is left of the sequence after the last landmark bounds the tail, whatever the first iteration did.
    lead = max(lead, min(reach, int(positions[-1]) + period - len(tokens)))
    bounds = np.append(positions - lead, min(positions[-1] - lead + period, len(tokens)))
    one, other = (np.sort(tokens[bounds[index] : bounds[index + 1]]) for index in (-3, -2))
    size = max(one[-1], other[-1]) + 1
    shared = np.minimum(np.bincount(one, minlength=size), np.bincount(other, minlength=size)).sum()
    return bounds if shared >= 0.8 * max(len(one), len(other)) else None
