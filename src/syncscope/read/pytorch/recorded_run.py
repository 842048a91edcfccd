"""The "run" field of a recording, and the frames that it shares with the rest."""

from itertools import pairwise
from typing import Annotated

import msgspec
from msgspec import Meta

from syncscope.recorded.run_log import CountedSync, SampledPlace, SlowSteps, StatementFrame, Stretch, WatchedRun
from syncscope.trace import SourceFrame

Count = Annotated[int, Meta(ge=0, le=2**60)]
_Positive = Annotated[int, Meta(gt=0, le=2**60)]
# Several times what the recorder keeps. The analysis compares rows in pairs, which a crafted file could make endless.
_Steps = Annotated[tuple[Count, ...], Meta(max_length=256)]
_Stack = Annotated[list[Count], Meta(max_length=1024)]
_FEW, _MANY = Meta(max_length=512), Meta(max_length=2048)

_LONGEST_TEXT = 4000


class StoredFrame(msgspec.Struct):
    file: str
    line: Count
    function: str
    text: str | None = None
    statement: str | None = None
    statement_line: Count = 0

    def parsed(self) -> SourceFrame:
        """The first release's recorder masked no secrets."""
        from syncscope.support.masking import mask_source

        text, statement = (each and mask_source(each[:_LONGEST_TEXT]) for each in (self.text, self.statement))
        if statement and 0 <= self.line - self.statement_line <= statement.count("\n"):
            return StatementFrame(self.file, self.line, self.function, text, statement, self.statement_line)
        return SourceFrame(self.file, self.line, self.function, text)


class _Slow(msgspec.Struct):
    count: Count = 0
    total_ns: Count = 0
    excess_ns: Count = 0
    latest: Annotated[tuple[tuple[Count, _Positive], ...], _FEW] = ()


class _Place(msgspec.Struct):
    stack: _Stack
    collecting: bool = False
    usual_ns: Count = 0
    slow_ns: Count = 0
    slow_samples: Count = 0
    slow_steps: Count = 0
    latest: _Steps = ()


class _Sync(msgspec.Struct):
    stack: _Stack
    depth: Count
    count: Count
    steps: Count
    latest: _Steps = ()
    blocked_ns: Count = 0
    blocked_samples: Count = 0


class _Run(msgspec.Struct):
    stretches: Annotated[list[tuple[Count, _Positive, _Positive, Count, Count]], Meta(min_length=1, max_length=2048)]
    median_ns: _Positive
    end_step: Count
    on_gpu: bool = False
    untimed: Annotated[list[tuple[Count, Count]], _FEW] = []
    window_step: Count = 0
    window_host_ns: tuple[Count, ...] = ()
    slow: _Slow = msgspec.field(default_factory=_Slow)
    frames: list[StoredFrame] = []
    places: Annotated[list[_Place], _MANY] = []
    counted_steps: Count = 0
    syncs: Annotated[list[_Sync], _MANY] = []


def parse_run(value: object) -> WatchedRun | None:
    """None where the decoded JSON value is absent or damaged."""
    try:
        run = msgspec.convert(value, _Run)
        frames = [frame.parsed() for frame in run.frames]

        def with_stack(row: _Place | _Sync) -> dict[str, object]:
            return {**msgspec.structs.asdict(row), "stack": tuple(frames[index] for index in row.stack)}

        places = tuple(SampledPlace(**with_stack(row)) for row in run.places)  # type: ignore[arg-type]
        syncs = tuple(CountedSync(**with_stack(row)) for row in run.syncs)  # type: ignore[arg-type]
    except (msgspec.ValidationError, IndexError):
        return None
    if not _is_consistent(run):
        return None
    return WatchedRun(
        stretches=tuple(Stretch(*row) for row in run.stretches),
        median_ns=run.median_ns,
        on_gpu=run.on_gpu,
        end_step=run.end_step,
        untimed=tuple(range(*span) for span in run.untimed),
        window=range(run.window_step, run.window_step + len(run.window_host_ns)),
        window_host_ns=run.window_host_ns,
        slow=SlowSteps(**msgspec.structs.asdict(run.slow)),
        places=places,
        counted_steps=run.counted_steps,
        syncs=syncs,
    )


def _is_consistent(run: _Run) -> bool:
    rising = [
        [row[0] for row in run.stretches],
        [step for step, _ in run.slow.latest],
        *(place.latest for place in run.places),
        *(sync.latest for sync in run.syncs),
    ]
    return (
        all(earlier < later for steps in rising for earlier, later in pairwise([*steps, run.end_step]))
        and run.slow.excess_ns <= run.slow.total_ns <= sum(row[2] for row in run.stretches)
        and all(sync.steps <= min(sync.count, run.counted_steps) for sync in run.syncs)
    )
