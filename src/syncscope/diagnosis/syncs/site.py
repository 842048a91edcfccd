"""One place where the host waits, as a rule sees it."""

from functools import cached_property

from msgspec import Struct

from syncscope.fixes.user_line import UserLine
from syncscope.graph.attribution.code_locations import Place
from syncscope.graph.attribution.libraries import is_wrapper, library_of
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Role

_PLAIN_COPIES = (None, "aten::to", "aten::copy_", "aten::_to_copy")


class Site(Struct, frozen=True, dict=True):
    """The operators around it come nearest first."""

    kind: SyncKind
    framework: str
    keeps_folders: bool
    place: Place
    api: str
    first_api: str  # Where the wait spans several calls
    op: str | None  # The outermost of PyTorch's own operators
    custom_op: str | None  # An operator of another namespace around that, unless it runs the user's Python
    direction: Role
    nbytes: int
    previous_ops: tuple[str, ...]
    next_ops: tuple[str, ...]  # Only those that follow at once, in the same step and scope
    in_background: bool
    on_compute_stream: bool
    in_print: bool
    unmaps: bool  # A stream sync with which the allocator hands back expandable segments

    def within(self, *ops: str) -> bool:
        """Whether the wait is inside an operator whose name starts with one of these, without `aten::`."""
        return any(op.removeprefix("aten::").startswith(ops) for op in self.place.ops)

    @property
    def uploads(self) -> bool:
        return self.direction == Role.TO_DEVICE

    @property
    def is_plain_copy(self) -> bool:
        """The program asked for this copy; no operator made it for itself."""
        return self.op in _PLAIN_COPIES

    @property
    def following_op(self) -> str:
        return next((op for op in self.next_ops if op not in ("aten::lift_fresh", "aten::detach_")), "")

    @cached_property
    def library(self) -> str | None:
        return calling_library(self.place, self.keeps_folders)

    @cached_property
    def line(self) -> UserLine:
        """Empty unless it is that line itself which waits."""
        frame = self.place.location
        is_own = frame is not None and self.library is None and not self.place.backward_of
        return UserLine(frame.source if frame and is_own else None)


def calling_library(place: Place, keeps_folders: bool = True) -> str | None:
    """The package whose own code makes the call. None where the user's line does, even through a wrapper."""
    for frame in reversed(place.stack):
        if frame is place.location:
            break
        if not is_wrapper(frame.file, frame.function, keeps_folders):
            return library_of(frame.file)
    return None
