from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.guarded_work import Guarded, guarded_by
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import copies, waits
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints


class PollingLoop(SyncRule):
    """One `event.query()` returns at once. A loop that asks until the answer is yes is a sync. It also keeps a CPU core
    busy.

    Let the GPU wait for the event. Or ask once a step, and continue if the answer is no.
    """

    name = "polling-loop"
    title = "A loop polls the GPU until it is done"
    recipes = (waits.ASK_ONCE,)

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.POLL

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        cause = f"The host calls {site.api} over and over until the GPU is done, and launches nothing meanwhile."
        if guarded_by(context.graph, syncs) == Guarded.DOWNLOAD:
            return Advice(
                f"{cause} It protects a copy to the host that has not finished.", copies.WAIT_FOR_DOWNLOAD_LATER()
            )
        return Advice(cause, waits.ASK_ONCE())
