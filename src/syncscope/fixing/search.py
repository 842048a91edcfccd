"""Makes the trials that the schedule asks for, as long as the budget lasts."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from syncscope.errors import SyncscopeError
from syncscope.findings.bench import Bench
from syncscope.findings.units import counted
from syncscope.fixing import outcome, verdicts
from syncscope.fixing.proposals import Proposals
from syncscope.fixing.schedule import Decision, Patch, Trial, decide
from syncscope.running import Command, WorkspaceError
from syncscope.timing import OutOfTimeError, ScriptError, Settings, compare

# A smaller patch is no faster, so it is worth one trial, and more only until this much time has gone by.
_TIDYING_SECONDS, _TIDYING_SHARE = 180, 0.3
_TRIAL_SECONDS, _TRIAL_SHARE = 50, 1 / 12  # A larger budget also buys closer timings.
_OPENINGS = {"plan": "trying", "split": "trying a part", "ladder": "trying another way", "tidy": "trying"}


class Search:
    def __init__(
        self, command: Command, proposals: Proposals, settings: Settings, began: float, tell: Callable[[str], None]
    ) -> None:
        """`began` is when the budget began to count, on the monotonic clock."""
        assert settings.budget
        self._command, self._proposals, self._settings, self._tell = command, proposals, settings, tell
        self._began, self._budget = began, settings.budget
        self._trials: dict[Patch, Trial] = {}
        self._benches: dict[Patch, Bench] = {}
        self._trial_seconds = 0.0  # The shortest that got to its timings. So the first is always begun.
        self._has_tidied = False

    def run(self, *, unsafe: bool) -> outcome.Result:
        """Raises SyncscopeError if the program fails as it is, before any patch is verified."""
        changes, fit = self._proposals.allowed(unsafe=unsafe), self._proposals.fit
        is_interrupted, notes = False, []
        try:
            while (decision := decide(changes, self._trials, fit)).next and self._has_time_for(decision):
                self._announce(decision)
                self._try(decision.next)
        except KeyboardInterrupt:
            is_interrupted = True
        except OutOfTimeError:
            pass
        except SyncscopeError as error:
            if not decision.best:
                raise
            notes.append(f"The search ended early: {error}")

        decision = decide(changes, self._trials, fit)
        why_untried = "Interrupted." if is_interrupted else "The search ended early." if notes else "No time was left."
        result = outcome.timed(self._proposals, decision, self._benches, why_untried, unsafe=unsafe)
        result.fixed.notes += [*(result.fixed.total.notes if result.fixed.total else ()), *notes]
        if is_interrupted:
            result.fixed.ended_by = "interrupt"
        elif decision.next and decision.purpose == "tidy" and not notes:
            result.fixed.notes.append(
                "Some of the edits may add nothing. A larger --budget tries the patch without each."
            )
        elif decision.next and not notes:
            result.fixed.ended_by = "budget"
        return result

    def _has_time_for(self, decision: Decision) -> bool:
        limit = self._budget
        if decision.purpose == "tidy" and self._has_tidied:
            limit = min(limit, max(_TIDYING_SECONDS, _TIDYING_SHARE * limit))
        self._has_tidied |= decision.purpose == "tidy"
        return not self._trials or self._elapsed + self._trial_seconds < limit

    def _announce(self, decision: Decision) -> None:
        patch = decision.next or ()
        if decision.purpose == "tidy":
            self._tell(f"trying it without: {_titles(tuple(each for each in decision.best if each not in patch))}")
        else:
            self._tell(f"{_OPENINGS[decision.purpose]}: {_titles(patch)}")

    def _try(self, patch: Patch) -> None:
        command, left = self._command, max(self._budget - self._elapsed, 1)
        has_options = any(change.options for change in patch)
        argv = self._proposals.words_with(patch) if has_options else command.words
        edited = replace(command, argv=(*command.argv[: command.implied], *argv), sources=self._proposals.edited(patch))

        aim = min(max(_TRIAL_SECONDS, _TRIAL_SHARE * self._budget), left / 2)
        try:
            # A gate at no slowdown keeps a trial going while its interval holds 1.
            settings = replace(self._settings, budget=left, aim=aim, max_slowdown=0)
            bench = compare(command, edited, settings, give_up=partial(verdicts.is_lost, seconds=aim))
        except SyncscopeError as error:
            if isinstance(error, WorkspaceError | OutOfTimeError) or (
                isinstance(error, ScriptError) and error.side == "before"
            ):
                raise
            self._trials[patch] = Trial("crashed", _cause(error))
            self._tell(f"  it fails: {_cause(error)}")
            return
        bench.gate = None
        verdict, reason = verdicts.judge(bench, patch)
        if verdict == "kept" or (verdict != "not-tried" and bench.ended_by != "interrupt"):
            self._trials[patch], self._benches[patch] = (
                Trial(verdict, reason, bench.speedup, bench.after.step_ms),
                bench,
            )
            self._tell(f"  {_in_short(verdict, reason, bench)}, after {self._elapsed:.0f} s")
        if bench.ended_by == "interrupt":
            raise KeyboardInterrupt
        if verdict == "not-tried":
            raise OutOfTimeError("after", reason, [])
        if bench.speedup_range:
            self._trial_seconds = min(self._trial_seconds or bench.elapsed_s, bench.elapsed_s)

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began


def _titles(patch: Patch) -> str:
    return "; ".join(dict.fromkeys(change.title for change in patch))


def _in_short(verdict: str, reason: str, bench: Bench) -> str:
    if verdict in ("differs", "unverified"):
        words = "the results differ" if verdict == "differs" else "the results could not be compared"
        return f"{words} ({reason.rstrip('.')})"  # The search may end before the summary can blame an edit.
    return f"{bench.speedup:.2f}x in {counted(bench.rounds, 'round')}: {'verified' if verdict == 'kept' else 'no gain'}"


def _cause(error: SyncscopeError) -> str:
    if isinstance(error, ScriptError):
        return next((line.strip() for line in reversed(error.output) if "Error" in line), error.summary)
    return str(error)
