from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.diagnosis.syncs.fix_owner import advise_by_stack
from syncscope.findings.report import HOST_SYNC
from syncscope.findings.units import ms
from syncscope.fixes.manual import reads
from syncscope.fixes.syncs import rare_logging
from syncscope.graph.arrays import NONE
from syncscope.graph.attribution.code_locations import place_of_stack
from syncscope.trace import NS_PER_MS


class RareSync(TraceRule):
    """A sync that comes only every so many steps is usually not in the few that are traced. `syncscope run` counts the
    syncs of the whole run, so the report and the gate still include it.

    Each such sync costs at most about one step. For logging that is usually acceptable.
    """

    name = "rare-sync"
    title = "A rare sync happens outside the traced steps"
    category = HOST_SYNC
    recipes = (rare_logging.LOG_RARELY,)

    def check(self, context: Context) -> Iterator[Diagnosis]:
        run = context.whole_run
        if run is None:
            return
        for sync in run.syncs:
            if sync.in_window or not sync.recurs:
                continue
            place = place_of_stack(sync.stack)
            often = f"every {sync.period:,} steps" if sync.period else f"in {sync.share_of_steps:.1%} of the steps"
            times = sync.count_per_step / max(sync.share_of_steps, 1e-9)
            cause = f"This line waits for the GPU {often}" + (f", {times:,.0f} times." if times >= 1.5 else ".")
            if sync.blocked_ns_per_step:
                cause += f" Over the run it blocks for about {ms(sync.blocked_ns_per_step / NS_PER_MS)} a step."
            generic = Advice(cause, reads.KEEP_IT_RARE(), {"syncs_each_time": times})
            advice, library = advise_by_stack(generic, place, context.catalogue)
            # It cannot save more than it blocks, nor more than the step that it is in.
            blocked = (sync.blocked_ns_per_step or 0) / run.mean_step_ns
            yield Diagnosis(
                rule=self,
                advice=advice,
                events=NONE,
                place=place,
                library=library,
                run_share=min(blocked, sync.share_of_steps / 2),
                run_count_per_step=sync.count_per_step,
            )
