import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.copy_advice import copy_breakdown
from syncscope.diagnosis.syncs.site import Site
from syncscope.findings.units import ms
from syncscope.fixes.manual import copies, no_remedy
from syncscope.graph.arrays import pick
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.replay.costs import Remedy
from syncscope.trace import NS_PER_MS, Ints


class BackgroundCopy(SyncRule):
    """A thread that preloads batches does not have a stream of its own unless you give it one. Its `.cuda()` queues
    between the model's kernels, which wait while it runs. From pageable memory it is worse: the driver holds a lock
    for the whole copy, and the training thread's launches wait for that.

    Copy from pinned memory on a side stream. The thread can then wait on that stream at no cost. The allocator assumes
    that only that stream uses the tensor, so the training thread must call `record_stream`.
    """

    name = "background-copy"
    title = "Another thread's copy delays the step"
    recipes = (copies.PRELOAD_ON_SIDE_STREAM,)
    problem = "A background thread's copy delays the step"
    action = "pin it, give it its own stream"

    def matches(self, site: Site) -> bool:
        own_stream = not site.on_compute_stream and site.kind in (SyncKind.COPY, SyncKind.STREAM, SyncKind.EVENT)
        return site.in_background and (own_stream or (site.uploads and site.kind in (SyncKind.COPY, SyncKind.PAGEABLE)))

    def identity(self, site: Site) -> tuple[object, ...]:
        frame = site.place.location
        return site.on_compute_stream, site.place.scopes, frame and (frame.file, frame.line)

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        graph = context.graph
        held = graph.held_calls.call[np.isin(graph.held_calls.sync, syncs)]
        if not site.on_compute_stream and not len(held):
            return Advice(
                "A background thread waits for a stream of its own. The step's launches go on meanwhile.",
                no_remedy.NOTHING(why=": this is how a preloading thread should wait"),
            )
        breakdown, evidence = copy_breakdown(graph, syncs)
        cause = "A background thread copies a batch"
        cause += " on the compute stream, so the model's kernels wait behind it." if site.on_compute_stream else "."
        if len(held):
            evidence["held_up_ms"] = float((graph.trace.end[held] - graph.trace.start[held]).mean()) / NS_PER_MS
            cause += f" The copy is pageable, and blocks another thread's launch for {ms(evidence['held_up_ms'])}."
        return Advice(cause + breakdown, copies.PRELOAD_ON_SIDE_STREAM(), evidence)

    def remedy(self, context: Context, syncs: Ints) -> Remedy:
        graph = context.graph
        own = graph.syncs.own_work[syncs]
        shared = own[np.isin(pick(graph.work.stream, own), graph.compute_streams)]
        in_the_way = np.isin(own, shared) | np.isin(syncs, graph.held_calls.sync)
        return Remedy(syncs=syncs[in_the_way], off_stream=shared)
