"""Takes a crew of runs through the timetable: an observed opening, timed turns, and then the rare parts.

The first run of each version leads. It takes each stretch first, and what the two compute decides how the other runs of
the first version are disturbed.
"""

from collections.abc import Callable, Sequence

from syncscope.errors import SyncscopeError
from syncscope.timing import budget as shares
from syncscope.timing.budget import Budget
from syncscope.timing.crew import Crew, is_for_envelope
from syncscope.timing.errors import OutOfTimeError
from syncscope.timing.machine import Machine
from syncscope.timing.measured import SIDES
from syncscope.timing.runs import Run
from syncscope.timing.summary import Measurements
from syncscope.timing.timetable import Stretch, can_shorten
from syncscope.timing.window import AFTER_COMPILING, FEWEST_STEPS

Slot = tuple[str, int]  # A side and a round

_FIRST_STEPS, _WARM_UP_STEPS = 4, 12  # A graph is captured within the second.
_TURN_SECONDS, _FEWEST_TURNS = 0.4, 3
_LEAST_TIMED_SECONDS, _TIMED_SECONDS, _MOST_TIMED_SECONDS = 0.4, 1.5, 5  # Of the slower version, in each process
_FAR_ENOUGH = 600  # Steps, once evaluation, saving and the end of an epoch have been seen
_MOST_RARE_STEPS = 5000
_UNKNOWN_PREFETCH = 64  # Batches, where the other version is not there to say


class GivenUp(Exception):
    pass


class Wave:
    def __init__(
        self,
        crew: Crew,
        machine: Machine,
        known: Measurements,
        budget: Budget,
        enter: Callable[[str], None],
    ) -> None:
        """`enter` is told of each stage, and may raise GivenUp."""
        self._crew, self._machine, self._known, self._budget, self._enter = crew, machine, known, budget, enter
        self._table = known.timetable

    def run(self, slots: Sequence[Slot], is_judged: bool) -> int:
        """Returns how many runs fit at once, which may be fewer than the slots."""
        crew, fit = self._crew, len(slots)
        leaders = [crew.start(*slot, is_judged) for slot in slots if slot[1] == 0 and is_judged]
        others = [slot for slot in slots if slot[1] or not is_judged]
        if leaders:
            fit = self._lead_opening(leaders, others)
        else:
            for slot in others:
                crew.start(*slot, is_judged)
        followers = [run for run in crew.runs if run not in leaders]
        self._enter("warming up")
        if is_judged:
            self._observe(followers, [self._opening], is_settled=False)
        else:
            crew.observe(followers, Stretch(self._table.warm_until), is_settled=False)
        if not self._table.times_whole_runs:
            self._take_turns(leaders, is_judged)
        if is_judged:
            self._reach_rare_parts(leaders, followers)
        return fit

    @property
    def _opening(self) -> Stretch:
        assert self._table.opening is not None
        return self._table.opening

    def _lead_opening(self, leaders: list[Run], others: list[Slot]) -> int:
        crew, machine, known = self._crew, self._machine, self._known
        starts_all = shares.starts_all_at_once(machine.cores) and known.settings.step_on != "none"
        waiting = [crew.start(*slot, is_judged=True) for slot in others] if starts_all else []
        began = machine.now()
        first = Stretch(None if known.settings.step_on == "none" else _FIRST_STEPS)
        crew.observe(leaders, self._table.opening or first, is_settled=False)
        pair = [run.measured for run in leaders]
        host_need = 0 if starts_all else crew.free_at_first - machine.free_memory()
        fit = shares.rounds_that_fit(
            [each.memory for each in pair], len(pair[0].records), machine.free_memory(), host_need
        )
        for run in waiting:
            if run.measured.round <= fit:
                run.admit()
        started = machine.now()
        if self._table.opening is None:
            self._find_opening(leaders)
        for run in leaders:
            run.read_files()
        self._check_steps()
        known.revise()
        self._enter("comparing")

        steps_s = machine.now() - started + 2 * min(FEWEST_STEPS * _FEWEST_TURNS * self._pace(leaders), _TIMED_SECONDS)
        rounds = min(fit, self._budget.further_rounds(known.elapsed, steps_s + (0 if starts_all else started - began)))
        has_ended = all(each.has_ended for each in pair)
        wanted = [slot for slot in others if slot[1] <= rounds and not (has_ended and self._needs_no_run(slot))]
        for run in waiting:
            slot = run.measured.side, run.measured.round
            needs_other_seeds = known.variation and known.variation.from_start and is_for_envelope(run.measured)
            if slot not in wanted or needs_other_seeds:
                crew.dismiss(run)
        for slot in wanted:
            if not any((run.measured.side, run.measured.round) == slot for run in crew.runs):
                crew.start(*slot, is_judged=True)
        return 2 * (1 + fit) if others else len(leaders)

    def _needs_no_run(self, slot: Slot) -> bool:
        """Of a program that ends before any step is timed."""
        agreement, variation = self._known.agreement, self._known.variation
        if slot[0] == "after":  # One more shows whether a difference is the edit's doing.
            return slot[1] > 1 or variation is None
        return agreement.status == "identical" or not agreement.compared

    def _find_opening(self, leaders: list[Run]) -> None:
        """As many steps as a few seconds allow, and past the last compilation."""
        seconds, spent = self._budget.opening_seconds, 0.0
        while alive := [run.measured for run in leaders if not run.measured.has_ended]:
            step, pace = max(each.last_step for each in alive), max(each.pace_s(4) for each in alive)
            affordable = step + int((seconds - spent) / pace)
            warm = min(_WARM_UP_STEPS, step + int((4 * seconds - spent) / pace))
            compiled = max((each for run in alive for each in run.compiled), default=-AFTER_COMPILING) + AFTER_COMPILING
            until = max(min(affordable, 4 * step, shares.OPENING_STEPS), warm, min(compiled, shares.OPENING_STEPS))
            if until <= step:
                break
            self._crew.observe(leaders, Stretch(until), is_settled=False)
            spent += (until - step) * pace
        last = max(run.measured.last_step for run in leaders)
        self._table.opening, self._table.warm_until = Stretch(last if alive else None), last

    def _check_steps(self) -> None:
        pair = [self._known.first_run(side) for side in SIDES]
        if not (pair[0] and pair[1]):
            return
        has_steps = [each.last_step > FEWEST_STEPS for each in (pair[0], pair[1])]
        self._table.times_whole_runs = not any(has_steps) or self._known.settings.step_on == "none"
        names = [self._known.labels[side] for side in SIDES]
        if self._table.times_whole_runs:
            return
        if not all(has_steps):
            raise SyncscopeError(
                f"{names[has_steps.index(False)]} took too few steps to time, while the other version has them; "
                "to time whole runs, use --step-on none"
            )
        if pair[0].source != pair[1].source:
            raise SyncscopeError(
                f"steps end with the {pair[0].source} in {names[0]} and with the {pair[1].source} in {names[1]}, "
                "so they do not compare; choose one with --step-on"
            )

    def _take_turns(self, leaders: list[Run], is_judged: bool) -> None:
        runs, table = self._crew.runs, self._table
        if any(run.measured.has_ended for run in runs):
            return
        if is_judged:
            self._known.revise()
        self._enter("timing")
        if table.turns:
            for count, until in enumerate(table.turns):
                self._take_turn(leaders, count, until)
            return
        began, settings = self._machine.now(), self._known.settings
        is_worth_exploring = is_judged and self._known.agreement.status != "different"
        # Runs that come one after another take as long as those that come together.
        seconds = self._budget.turns_seconds(self._known.elapsed, is_worth_exploring) * min(len(runs) / 6, 1)
        turn_s, steps = min(_TURN_SECONDS, seconds / len(runs) / (_FEWEST_TURNS + 1)), _WARM_UP_STEPS
        while not any(run.measured.has_ended for run in runs):
            steps = shares.steps_for(turn_s, self._pace(runs, steps), FEWEST_STEPS)
            turn_began = self._machine.now()
            self._take_turn(leaders, len(table.turns), until := runs[0].measured.last_step + steps)
            table.turns.append(until)
            self._enter("timing")
            now = self._machine.now()
            unsteady = self._known.unsteady_steps
            has_compiled = any(step > until - steps for run in runs for step in run.measured.compiled)
            if has_compiled and len(table.timed) - steps < unsteady:
                began = now  # The steps so far do not count, so their time must not either.
                continue
            is_short = len(table.timed) < (settings.steps or 0) + unsteady + FEWEST_STEPS
            if is_short or self._known.steady_seconds < _LEAST_TIMED_SECONDS:
                continue
            if now - began + (now - turn_began) > seconds or self._has_timed_enough():
                break

    def _has_timed_enough(self) -> bool:
        known = self._known
        if len(self._table.turns) < _FEWEST_TURNS or not known.has_shown_its_rhythm(_TIMED_SECONDS):
            return False
        return known.rounds < 2 or known.is_conclusive() or known.has_shown_its_rhythm(_MOST_TIMED_SECONDS)

    def _take_turn(self, leaders: list[Run], count: int, until: int) -> None:
        # Each version goes first in every other turn, so that neither always finds the GPU warmer.
        for run in sorted(
            self._crew.runs, key=lambda run: (run.measured.round, (run.measured.side == "after") != count % 2)
        ):
            self._crew.time(run, until)
            if leaders and all(each.measured.last_step >= until for each in leaders) and run in leaders:
                self._known.revise_variation()

    def _reach_rare_parts(self, leaders: list[Run], followers: list[Run]) -> None:
        known, table = self._known, self._table
        if known.agreement.status == "different":
            table.rare = table.rare or []
            return
        for run in self._crew.runs:
            run.read_files()
        if any(run.is_paused for run in self._crew.runs):
            self._enter("reaching evaluation and saving")
            if table.rare is None and leaders:
                self._find_rare_parts(leaders)
            else:
                self._observe(leaders, table.rare or [], is_settled=True)
            self._crew.look_ahead([run for run in leaders if run.is_paused])
            known.revise_variation()
            if known.variation is None:
                known.revise()
                if known.agreement.status == "identical":
                    return
            reruns = [run for run in followers if is_for_envelope(run.measured)]
            self._observe(reruns, table.rare or [], is_settled=True)
        known.revise()

    def _find_rare_parts(self, leaders: list[Run]) -> None:
        """First as the program goes. Shortening the loaders comes last, since it may end the program."""
        machine, first = self._machine, leaders[0].measured
        seconds = self._budget.rare_seconds(self._known.elapsed, first.last_step, 2 * self._pace(leaders))
        began = machine.now()
        self._table.rare = stretches = list[Stretch]()
        last, steps = first.last_step + _MOST_RARE_STEPS, _WARM_UP_STEPS
        while not first.has_ended and first.last_step < last and (spent := machine.now() - began) < 2 * seconds:
            record = first.records[0]
            if first.last_step >= _FAR_ENOUGH and record.has_seen_the_rare_parts:
                break
            shorten = None
            is_shortened = any(each.shorten is not None for each in stretches)
            is_late = spent >= seconds / 2 or first.last_step >= _FAR_ENOUGH
            if is_late and record.events["pass"] and not record.has_ended_an_epoch and not is_shortened:
                shorten = can_shorten([run.measured.passes for run in leaders])
                shorten = shorten + _UNKNOWN_PREFETCH if shorten and len(leaders) == 1 else shorten
            if spent >= seconds and not shorten:  # One slow stretch must not cost the end of an epoch.
                break
            steps = shares.steps_for(seconds / 6, self._pace(leaders, steps))
            if shorten:
                steps = max(steps, shorten + 2 - min((each["taken"] for each in first.passes), default=shorten))
            stretches.append(stretch := Stretch(min(first.last_step + steps, last), shorten))
            try:
                self._crew.observe(leaders, stretch, is_settled=True, seconds=max(2 * seconds, 20))
            except OutOfTimeError:  # In a long evaluation, say
                stretches.pop()
                return
        for run in leaders:
            run.read_files()

    def _observe(self, runs: list[Run], stretches: Sequence[Stretch], is_settled: bool) -> None:
        for index, stretch in enumerate(stretches):
            if index + 1 == len(stretches) or stretch.shorten is not None or stretches[index + 1].shorten is not None:
                self._crew.observe(runs, stretch, is_settled)
        for run in runs:
            run.read_files()

    def _pace(self, runs: Sequence[Run], steps: int = _WARM_UP_STEPS) -> float:
        return max(run.measured.pace_s(steps) for run in runs)
