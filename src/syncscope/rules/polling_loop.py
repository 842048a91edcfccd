from syncscope.graph.syncs import SyncKind
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints


class PollingLoop(SyncRule):
    """One `event.query()` returns at once. A loop that asks until the answer is yes is a sync by another name, and it
    keeps a core busy too.

    Let the GPU do the waiting, or ask once a step and carry on when the answer is no.
    """

    name = "polling-loop"
    title = "A loop polls the GPU until it is done"
    before = "done = torch.cuda.current_stream().record_event()\nwhile not done.query():\n    pass"
    after = "done = torch.cuda.current_stream().record_event()\nis_ready = done.query()  # If not, ask again next step"

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.POLL

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        return Advice(
            f"The host calls {site.api} over and over until the GPU is done, and launches nothing meanwhile.",
            "If only the GPU needs the result, use event.wait(). Otherwise query once a step, and go on when it is not "
            "ready.",
        )
