"""A process's part in `bench`: it runs in stretches on the command's orders, and is observed or timed."""

from typing import TYPE_CHECKING, Any

from syncscope.inside.trial.journal import Journal
from syncscope.inside.trial.printing import tap_output
from syncscope.inside.trial.seeds import seed_generators

if TYPE_CHECKING:
    from syncscope.inside.agent import Agent


def boot(agent: "Agent", orders: dict[str, Any]) -> None:
    journal = Journal()
    tap_output(journal)
    seed_generators(orders["seed"], orders["seed_offset"])

    def attach() -> None:
        from syncscope.inside.trial.observer import Observer
        from syncscope.inside.trial.pacer import Pacer

        # The observer's hooks go on first, so that the step finder can take its own off again.
        pacer = Pacer(orders["folder"], journal, Observer(journal))
        agent.listen(pacer)

    agent.after_torch(attach)
