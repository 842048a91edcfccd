from collections.abc import Iterator

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.manual import devices
from syncscope.replay.idle import waiting_for_peers
from syncscope.trace import Role

LEAST_SHARE = 0.10


class ExposedCommunication(TraceRule):
    """A collective costs nothing while the GPU computes beside it. This rule counts the time in which it is all that
    runs. One rank's trace cannot tell moving data from waiting for a late rank; the whole folder of ranks can.

    Exchange less, or less often: accumulate gradients under `no_sync()`, compress them, or give each rank a larger
    batch. gloo moves GPU tensors through the host, so NCCL is much faster.
    """

    name = "exposed-communication"
    title = "The step waits for communication"
    category = "communication"
    recipes = (devices.EXCHANGE_LESS,)
    bound = "communication"
    problem = "The GPU waits for other ranks"
    action = "exchange less, or less often"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, collectives = context.graph, context.collectives
        if not len(collectives):
            return
        exposed = waiting_for_peers(graph, collectives)
        if context.share(exposed) < LEAST_SHARE:
            return
        evidence = {
            "communication_ms": context.gpu_per_step_ms(collectives.running),
            "exposed_ms": context.gpu_per_step_ms(exposed),
        }
        cause = (
            f"Collectives run for {ms(evidence['communication_ms'])} {context.each_step}, and nothing computes beside "
            f"them for {ms(evidence['exposed_ms'])}. That includes any wait for a late rank, which only all ranks' "
            "traces together can show."
        )
        if not len(graph.trace.with_role(Role.BACKWARD)) and (collectives.work >= 0).all():
            fix = devices.EXCHANGE_LESS_IN_INFERENCE()
        elif (collectives.work < 0).all():
            fix = devices.EXCHANGE_LESS(backend="Use the nccl backend: gloo moves GPU tensors through the host. ")
        else:
            fix = devices.EXCHANGE_LESS()
        yield Diagnosis(rule=self, advice=Advice(cause, fix, evidence), events=collectives.event, lost_ns=exposed.total)
