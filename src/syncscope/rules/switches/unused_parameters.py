from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.nearby_operators import is_named, operator_beside
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.diagnosis.syncs.symptoms import cause_of, symptoms_among
from syncscope.findings.report import HOST_SYNC
from syncscope.fixes.switches import distributed_switches
from syncscope.graph.arrays import pick
from syncscope.replay.costs import Remedy
from syncscope.trace import Role


class UnusedParameters(TraceRule):
    """With `find_unused_parameters=True`, the ranks exchange a map of the parameters that each has used. If one got no
    gradient, DDP copies that map to the host. That copy waits for the whole backward pass.

    Without the setting, DDP raises an error for an unused parameter. So freeze or remove those first.
    """

    name = "unused-parameters"
    title = "DDP looks for unused parameters"
    category = HOST_SYNC
    recipes = (distributed_switches.FREEZE_UNUSED,)
    bound = "sync"
    problem = "With find_unused_parameters, DDP waits for the GPU after each backward pass"
    action = "freeze the unused parameters and remove that setting"
    names_cause = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, syncs = context.graph, context.graph.trace, context.graph.syncs
        if "DistributedDataParallel.forward" not in trace.names or not len(syncs):
            return
        # On autograd's thread, once its nodes are done, it copies the map and looks up a parameter in it.
        copies = graph.nesting.outer_op[syncs.call]
        found = is_named(graph, copies, "aten::copy_") & (graph.backward_node(syncs.call) < 0)
        found &= np.isin(syncs.thread, trace.lane[trace.with_role(Role.BACKWARD)])
        found &= pick(trace.role[graph.work.event].astype(np.int16), syncs.own_work) == Role.TO_HOST
        for distance, name in enumerate(("aten::select", "aten::item"), start=1):
            found &= is_named(graph, operator_beside(graph, copies, distance), name)
        if symptoms := symptoms_among(context, found):
            cause = (
                "DDP runs with find_unused_parameters=True, and some parameter gets no gradient. It then copies its "
                "map of used parameters to the host, which waits for the whole backward pass."
            )
            advice = Advice(cause, distributed_switches.FREEZE_UNUSED())
            yield cause_of(self, context, symptoms, advice, Remedy(drops_copy=True))
