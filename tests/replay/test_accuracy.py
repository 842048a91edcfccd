"""Holds the figures of docs/results.md: the predictions against fixes timed on a GPU."""

import runpy
import statistics

import pytest
from programs import ROOT

accuracy = runpy.run_path(str(ROOT / "benchmarks/accuracy.py"))


@pytest.mark.parametrize(
    ("name", "median", "worst", "least_inside"),
    [("pairs", 0.052, 0.16, 0.7), ("everyday", 0.025, 0.09, 0.6), ("settings", 0.09, 0.46, 0.7)],
)
def test_the_errors_stay_as_documented(name, median, worst, least_inside):
    cells = [cell for row in accuracy["score"](ROOT / f"benchmarks/{name}/recordings") for cell in row.cells.values()]
    errors = [abs(cell.error) for cell in cells]
    assert statistics.median(errors) <= median
    assert max(errors) <= worst
    assert statistics.mean(cell.is_inside for cell in cells) >= least_inside
