"""Every command, option, route, name, argument, column and field of the release is still there."""

import pytest
from compatibility.surface import PARTS

_NEEDS = {"route": "cheroot", "callbacks": "torch"}


@pytest.mark.parametrize("part", PARTS)
def test_nothing_is_gone(released, part):
    if part in _NEEDS:
        pytest.importorskip(_NEEDS[part])
    promised = {line for line in (released / "surface.txt").read_text().splitlines() if line.split()[0] == part}
    assert promised
    assert sorted(promised - set(PARTS[part]())) == []
