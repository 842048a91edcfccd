from collections.abc import Iterator

from syncscope.findings.units import ms
from syncscope.replay.idle import waiting_for_peers
from syncscope.rules.base import Advice, Context, Diagnosis, TraceRule
from syncscope.trace import NS_PER_MS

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
    setup = (
        f"{TraceRule.setup}\nfrom torch import distributed\n\nif not distributed.is_initialized():\n"
        '    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)\n'
        "model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(256, 256).cuda())\nparts = x.chunk(4)"
    )
    before = "for part in parts:\n    model(part).sum().backward()"
    after = (
        "with model.no_sync():\n    for part in parts[:-1]:\n        model(part).sum().backward()\n"
        "model(parts[-1]).sum().backward()"
    )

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
        finding = self.finding(
            graph, collectives.event, Advice(cause, communication_fix((collectives.work < 0).all()), evidence)
        )
        finding.blocked_ms = exposed.total / NS_PER_MS
        yield Diagnosis(finding, collectives.event)


def communication_fix(over_gloo: object) -> str:
    backend = "Use the nccl backend: gloo moves GPU tensors through the host. " if over_gloo else ""
    return (
        f"{backend}Give each rank more to compute for each exchange (a larger batch, or gradient accumulation under "
        "no_sync()), or send less (a bf16 compression hook)."
    )
