"""Watches what a program computes, and writes it in the journal."""

from collections.abc import Callable

from syncscope.inside.generators import generator_states
from syncscope.inside.trial.calls import Calls
from syncscope.inside.trial.census import Census
from syncscope.inside.trial.hooks import Hooks
from syncscope.inside.trial.journal import Journal
from syncscope.inside.trial.loaders import Loaders
from syncscope.inside.trial.protocol import Order
from syncscope.inside.trial.snapshots import Snapshots
from syncscope.inside.trial.updates import Updates
from syncscope.inside.trial.varying import Varying

_MOST_STEPS = 5000  # That are observed thoroughly


class Observer:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._hooks = hooks = Hooks(journal)
        self._census = census = Census(journal)
        self._snapshots = Snapshots(journal, census)
        self._varying = Varying(journal, census)
        self._calls = Calls(journal, hooks, census, self._snapshots, self._varying)
        self._updates = Updates(journal, hooks, census, self._snapshots, self._varying)
        self._thorough_steps = 0
        self.loaders = Loaders(journal, hooks.begin_work)

    def before_first_work(self, action: Callable[[], None]) -> None:
        def open_and_act() -> None:
            self._journal.is_open = True
            self._journal.note("first generators", "", generator_states())
            action()

        self._hooks.before_first_work = open_and_act

    def begin_work(self) -> None:
        self._hooks.begin_work()

    def begin_stretch(self, order: Order) -> None:
        self._journal.is_thorough = order.is_observed
        if order.is_observed:
            self._calls.hook_models()
        else:
            self._calls.unhook_models()
        if order.shorten is not None:
            self.loaders.shorten(order.shorten)
        self.loaders.worker_seed_offset = order.variation["seed"] if order.variation.get("workers") else 0
        self._varying.begin_stretch(order.variation)

    def end_stretch(self) -> None:
        self._varying.restore()
        self._snapshots.note_weights()
        self._journal.note("generators", "", generator_states())

    def begin_step(self) -> None:
        """Where no call of a model is in sight, a whole step is varied."""
        if self._calls.are_hidden or not self._journal.is_thorough:
            self._varying.reseed(self._journal.step)
        if self._calls.are_hidden and (disturbance := self._varying.disturbance):
            disturbance.shift(self._varying.parameters())

    def end_step(self) -> None:
        journal = self._journal
        self._varying.restore()
        if journal.is_thorough:
            self._snapshots.note_start()
            journal.note("observed", "", True)
            journal.note("generators", "", generator_states())
            if journal.takes_snapshot:
                self._snapshots.note_weights()
            self._calls.end_step()
            self._thorough_steps += 1
            journal.is_thorough = self._thorough_steps < _MOST_STEPS
        self._snapshots.note_modes()

    def restart(self) -> None:
        """Another loop has taken over."""
        self._journal.restart()
        self._census.relabel()
        self._snapshots.forget()
        self._updates.forget()
