"""The loop: record, write edits, time them, keep what pays, and record again."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from syncscope.errors import SyncscopeError
from syncscope.findings.bench import Bench
from syncscope.findings.fixes import Attempt, Fixed, LeftAlone, Outcome
from syncscope.findings.units import counted
from syncscope.fixing import verdicts
from syncscope.fixing.changes import DeclinedError, Edit
from syncscope.fixing.describing import described
from syncscope.fixing.groups import in_groups, second_try
from syncscope.fixing.patch import unified_diff
from syncscope.fixing.proposals import Proposals, propose
from syncscope.fixing.recorded import record
from syncscope.fixing.rewrite import rewritten
from syncscope.timing.rounds import compare
from syncscope.timing.trial import OutOfTimeError, ScriptError
from syncscope.timing.versions import Settings, Version

_PATIENCE = 1.5  # Of its share of the time, for a trial that looks like a gain
_DRAG = 0.85  # An edit that times below this, even within the noise, would hide the gain of the next group.


class _NoTimeError(Exception):
    pass


class Search:
    """`original` and `edited` hold the text of the files that the kept edits change."""

    def __init__(
        self, version: Version, root: Path, settings: Settings, *, unsafe: bool, tell: Callable[[str], None]
    ) -> None:
        assert settings.budget
        self.original: dict[Path, str] = {}
        self.edited: dict[Path, str] = {}
        self._version, self._root, self._settings, self._unsafe, self._tell = version, root, settings, unsafe, tell
        self._deadline = time.monotonic() + settings.budget
        self._round_seconds = 0.0  # Only a trial shows it, so the first is always begun.
        self._attempts: list[Attempt] = []
        self._benches: list[Bench] = []  # Of what was kept
        self._kept: list[Edit] = []
        self._refused: set[tuple[str, ...]] = set()
        self._fruitless: set[tuple[str, ...]] = set()  # No gain on top of all that is kept now
        self._waiting: list[Edit] = []  # Proposed, with no outcome yet
        self._left: list[LeftAlone] = []
        self._notes: list[str] = []

    def run(self) -> Fixed:
        """Raises SyncscopeError if the script fails as it is."""
        result = Fixed(diff="", attempts=self._attempts, left=[], notes=self._notes)
        try:
            try:
                while self._improve():
                    pass
            except _NoTimeError:
                result.ended_by = "budget"
            if len(self._benches) > 1:
                result.total = self._time_all()
                if result.total and result.total.ended_by == "interrupt":
                    result.ended_by = "interrupt"
        except KeyboardInterrupt:
            result.ended_by = "interrupt"
        if self._waiting:
            self._note(self._waiting, "not-tried", "Interrupted." if result.ended_by == "interrupt" else self._no_time)
        result.total = self._benches[0] if len(self._benches) == 1 else result.total
        result.diff, result.left = unified_diff(self._root, self.original, self.edited), self._left
        return result

    def _improve(self) -> bool:
        """One recording, and its edits. True if any was kept, since that may uncover more."""
        if (proposals := self._propose()) is None:
            return False
        self._left = proposals.left
        self._waiting = [edit for edit in proposals.edits if _identity(edit) not in self._refused]
        if self._fruitless.issuperset(map(_identity, self._waiting)):
            self._waiting = []
        groups, kept = in_groups(self._waiting, proposals.plan), list[Edit]()
        carried: list[Edit] = []  # Harmless and without gain so far; they may pay together with the next.
        while groups:
            group = groups.pop(0)
            tried, fallback = carried + group, second_try(carried, group)
            outcome, reason, bench = self._try(proposals, kept, tried, len(groups) or int(bool(fallback)))
            if outcome in ("differs", "crashed") and len(group) > 1:
                groups[:0] = [group[: len(group) // 2], group[len(group) // 2 :]]
                continue
            is_slower = bench is not None and (verdicts.is_slower(bench) or bench.speedup < _DRAG)
            if outcome == "no-gain" and groups and not is_slower:
                carried = tried
                continue
            if outcome == "no-gain" and fallback:
                groups.insert(0, fallback)
                group = tried = [edit for edit in tried if edit.may_cost]
                carried = []
            # A fault or a slowdown came with the new edits.
            is_theirs = outcome != "kept" and (outcome != "no-gain" or is_slower)
            settled, carried = (group, carried) if is_theirs else (tried, [])
            self._note(settled, outcome, reason, bench)
            if outcome == "kept" and bench:
                kept += settled
                self._keep(proposals, kept, settled, bench)
            elif outcome != "no-gain" or is_slower:
                self._refused |= {*map(_identity, settled)}
        if carried:
            self._note(carried, "no-gain", "No gain could be measured.")
        return bool(kept)

    def _propose(self) -> Proposals | None:
        self._check_time()
        self._tell("recording again, with the edits kept so far" if self.edited else "recording")
        try:
            analysis = record(self._with(self.edited), self._settings, self._deadline)
            script = Path(self._version.script).resolve()
            proposals = propose(analysis, self._root, unsafe=self._unsafe, script=script, edited=self.edited)
        except SyncscopeError as error:
            if not self.edited:
                raise
            self._notes.append(f"The edited script could not be recorded, so more may be left: {_cause(error)}")
            return None
        if not self.edited and not any(trace.devices for trace in analysis.report.traces):
            self._notes.append("The script used no GPU, so its recording can show no sync and no idle GPU.")
        return proposals

    def _try(
        self, proposals: Proposals, kept: list[Edit], edits: list[Edit], later: int
    ) -> tuple[Outcome, str, Bench | None]:
        self._check_time()
        self._tell(f"trying: {'; '.join(dict.fromkeys(edit.title for edit in edits))}")
        try:
            sources = self.edited | rewritten(kept + edits)
            # One more share is for the whole patch, or for what the next recording shows.
            share = self._seconds_left / (later + 2)
            bench = self._compare(self.edited, sources, edits, share, is_last_chance=not later and not kept)
        except DeclinedError as error:
            return "crashed", f"It cannot be combined with the other edits: {error}.", None
        except OutOfTimeError:
            raise _NoTimeError from None
        except SyncscopeError as error:
            if isinstance(error, ScriptError) and error.side == "before" and not self.edited:
                raise
            return "crashed", _cause(error), None
        outcome, reason = verdicts.judge(bench, edits)
        self._tell(f"  {bench.speedup:.2f}x in {counted(bench.rounds, 'round')}: {outcome.replace('-', ' ')}")
        if bench.ended_by == "interrupt":
            if outcome == "kept":
                self._note(edits, outcome, reason, bench)
                self._keep(proposals, kept + edits, edits, bench)
            raise KeyboardInterrupt
        return outcome, reason, bench

    def _time_all(self) -> Bench | None:
        """Small differences could add up, so the whole patch has to pass too."""
        if self._seconds_left < verdicts.FEWEST_ROUNDS * self._round_seconds:
            return None
        self._tell("timing all kept edits against the original")
        try:
            bench = self._compare({}, self.edited, self._kept, self._seconds_left)
        except SyncscopeError as error:
            self._notes.append(f"The whole patch could not be timed against the original: {_cause(error)}")
            return None
        outcome, reason = verdicts.judge(bench, self._kept)
        if outcome == "differs" or verdicts.is_slower(bench):
            self._notes.append(f"Together the edits did not pass, so none is kept. {reason}")
            self.original, self.edited, self._benches = {}, {}, []
            for attempt in self._attempts:
                if attempt.outcome == "kept":
                    attempt.outcome, attempt.reason = (
                        outcome,
                        "It passed on top of the edits before it, but not with all.",
                    )
            return None
        return bench

    def _compare(
        self,
        before: dict[Path, str],
        after: dict[Path, str],
        edits: list[Edit],
        share: float,
        *,
        is_last_chance: bool = False,
    ) -> Bench:
        def give_up(bench: Bench) -> bool:
            if verdicts.is_settled(bench, edits):
                return True
            if bench.speedup < verdicts.CLEAR_GAIN:
                return verdicts.is_out_of_reach(bench, share)
            # One disturbed process makes a few rounds look hopeless, and nothing else has a use for this time.
            if is_last_chance:
                return bench.elapsed_s > share * _PATIENCE
            return verdicts.is_out_of_reach(bench, share * _PATIENCE)

        settings = replace(self._settings, budget=max(self._seconds_left, 1))
        bench = compare(self._with(before), self._with(after), settings, give_up=give_up)
        self._round_seconds = bench.elapsed_s / max(bench.rounds, 1)
        return bench

    def _keep(self, proposals: Proposals, of_recording: list[Edit], new: list[Edit], bench: Bench) -> None:
        sources = rewritten(of_recording)
        self.original = {path: proposals.texts[path] for path in sources} | self.original
        self.edited = self.edited | sources
        self._kept += new
        self._fruitless.clear()
        self._benches.append(bench)

    def _note(self, edits: Sequence[Edit], outcome: Outcome, reason: str, bench: Bench | None = None) -> None:
        attempt = Attempt(edits=[described(edit, self._root) for edit in edits], outcome=outcome, reason=reason)
        if bench:
            attempt.speedup, attempt.speedup_range = bench.speedup, bench.speedup_range
        if outcome == "no-gain":
            self._fruitless |= {*map(_identity, edits)}
        # What gained nothing is tried again after the next recording, and only the last word counts.
        titles = {each.title for each in attempt.edits}
        for earlier in self._attempts if outcome != "not-tried" else ():
            if earlier.outcome == "no-gain":
                earlier.edits = [each for each in earlier.edits if each.title not in titles]
        self._attempts[:] = [*(each for each in self._attempts if each.edits), attempt]
        self._waiting = [edit for edit in self._waiting if edit not in edits]

    def _with(self, sources: dict[Path, str]) -> Version:
        return replace(self._version, sources=sources)

    @property
    def _seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def _no_time(self) -> str:
        if trial_seconds := round(verdicts.FEWEST_ROUNDS * self._round_seconds):
            return f"Too little time was left. A trial takes {trial_seconds} s or more."
        return "No time left."

    def _check_time(self) -> None:
        """A patch of several parts is still to be timed whole."""
        if self._seconds_left < verdicts.FEWEST_ROUNDS * (1 + (len(self._benches) > 1)) * self._round_seconds:
            raise _NoTimeError


def _identity(edit: Edit) -> tuple[str, ...]:
    """The same in the next recording, whose lines have moved."""
    return edit.title, *(each.location.source or "" for each in edit.findings[:1] if each.location)


def _cause(error: SyncscopeError) -> str:
    if isinstance(error, ScriptError):
        return next((line.strip() for line in reversed(error.output) if "Error" in line), error.summary)
    return str(error)
