"""Times two commands against each other, and compares what they compute. `compare` is the way in."""

from typing import TYPE_CHECKING, Any

from syncscope.timing.errors import OutOfTimeError, ScriptError
from syncscope.timing.settings import STEP_CHOICES, Settings

if TYPE_CHECKING:
    from syncscope.timing.comparison import Progress, compare

__all__ = ["STEP_CHOICES", "OutOfTimeError", "Progress", "ScriptError", "Settings", "compare"]


def __getattr__(name: str) -> Any:
    """The commands' options need the settings, and `--help` should not wait for NumPy."""
    if name not in __all__:
        raise AttributeError(name)
    from syncscope.timing import comparison

    return getattr(comparison, name)
