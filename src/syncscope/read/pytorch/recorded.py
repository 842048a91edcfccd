"""The "syncscope" key that the recorder adds to a trace. docs/reference/recorder.md describes the format."""

from collections.abc import Sized
from dataclasses import dataclass
from typing import Annotated, Literal

import msgspec

from syncscope.errors import SyncscopeError
from syncscope.read.pytorch.recorded_run import Count, StoredFrame, parse_run
from syncscope.recorded.facts import Facts
from syncscope.recorded.run_log import WatchedRun
from syncscope.trace import RecordedSite, Recording

FORMAT_VERSION = 1


class Mark(msgspec.Struct, array_like=True, frozen=True):
    """A moment at which the recorder saw a site. Times are nanoseconds on the recorder's own clock."""

    kind: Literal["around", "after", "backward"]
    site: Count
    start: Count
    end: Count


class ThreadMarks(msgspec.Struct, frozen=True):
    """One thread's marks, in time order. A trace knows the thread by any one of `ids`."""

    ids: tuple[int, ...]
    marks: tuple[Mark, ...]


@dataclass(frozen=True, slots=True)
class MarkedRecording(Recording):
    """A recording with what it takes to tie its sites to API calls."""

    clock: tuple[int, ...] = ()  # Reading N was taken inside the annotation "syncscope::clock#N"
    threads: tuple[ThreadMarks, ...] = ()
    timed_after_profiler: bool = False  # Then `unprofiled_step_ns` includes what a stopped profiler adds to launches.
    detached: bool = False  # The profiler left nothing behind that slows the steps after the window.
    command: tuple[str, ...] = ()
    run: WatchedRun | None = None
    run_is_damaged: bool = False
    stored_facts: object = None  # Decoded JSON. Only edits need it, so `facts_in` parses it on demand.


class _Header(msgspec.Struct):
    version: int


class _Site(msgspec.Struct):
    stack: list[Count]
    module: str | None = None


class _Stored(msgspec.Struct):
    frames: list[StoredFrame] = []
    sites: list[_Site] = []
    clock: tuple[Count, ...] = ()
    threads: tuple[ThreadMarks, ...] = ()
    unprofiled_step_ns: tuple[Annotated[int, msgspec.Meta(gt=0, le=2**60)], ...] = ()
    intra_op_threads: Count | None = None
    usable_cores: Count | None = None
    other_busy_cores: Annotated[float, msgspec.Meta(ge=0, le=1e6)] | None = None
    involuntary_switches: Count | None = None
    environment: dict[str, str] = {}
    timed_after_profiler: bool = False
    detached: bool = False
    command: tuple[str, ...] = ()
    run: object = None  # Parsed apart, so that damage to it costs no exact line
    facts: object = None


def parse_recording(value: object) -> Recording | None:
    """None where the decoded JSON value is absent or damaged. Raises SyncscopeError for a newer format."""
    try:
        version = msgspec.convert(value, _Header).version
        if version > FORMAT_VERSION:
            raise SyncscopeError(f"the recording has format {version}, from a newer syncscope; upgrade to read it")
        stored = msgspec.convert(value, _Stored)
        frames = [frame.parsed() for frame in stored.frames]
        sites = tuple(RecordedSite(tuple(frames[index] for index in site.stack), site.module) for site in stored.sites)
    except (msgspec.ValidationError, IndexError):
        return None
    if any(mark.site >= len(sites) for thread in stored.threads for mark in thread.marks):
        return None
    run = parse_run(stored.run)
    return MarkedRecording(
        sites=sites,
        unprofiled_step_ns=stored.unprofiled_step_ns,
        intra_op_threads=stored.intra_op_threads,
        usable_cores=stored.usable_cores or None,
        other_busy_cores=stored.other_busy_cores,
        involuntary_switches=stored.involuntary_switches,
        environment=stored.environment,
        clock=stored.clock,
        threads=stored.threads,
        timed_after_profiler=stored.timed_after_profiler,
        detached=stored.detached,
        command=stored.command,
        run=run,
        run_is_damaged=run is None and stored.run is not None,
        stored_facts=stored.facts,
    )


def facts_in(recording: Recording | None) -> Facts | None:
    """None for a trace of another recorder, for an older recording, and where the facts are damaged."""
    try:
        facts = msgspec.convert(getattr(recording, "stored_facts", None), Facts)
    except (msgspec.ValidationError, RecursionError):
        return None
    return facts if _indices_hold(facts) else None


def _indices_hold(facts: Facts) -> bool:
    counted = {"fetch": facts.loaders, "call": facts.models, "scheduler": facts.schedulers, "transfer": facts.transfers}
    indices: list[tuple[int | None, Sized]] = [
        *((event.index, counted.get(event.kind, facts.optimizers)) for step in facts.steps for event in step),
        *((model.owner, facts.models) for model in facts.models),
        *((index, facts.optimizers) for model in facts.models for index in model.optimizers),
        *((scheduler.optimizer, facts.optimizers) for scheduler in facts.schedulers),
        *((transfer.loader, facts.loaders) for transfer in facts.transfers),
        *((transfer.model, facts.models) for transfer in facts.transfers),
    ]
    return all(index is None or 0 <= index < len(among) for index, among in indices)
