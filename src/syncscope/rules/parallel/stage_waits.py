from collections.abc import Iterator

from syncscope.diagnosis.communication import LEAST_SHARE, costly_communication
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.units import ms
from syncscope.fixes.manual.parallel import pipeline


class StageWaits(TraceRule):
    """A pipeline's stage waits in a receive until its neighbour has finished a micro-batch. The profiler shows that as
    a long NCCL kernel, although the transfer itself is usually short.

    One rank's trace cannot tell why the neighbour is late. With all ranks, this finding becomes `heavy-stage` or
    `pipeline-bubble`, and stays only for time that really goes to moving activations.
    """

    name = "stage-waits"
    title = "A pipeline's stage waits for its neighbours"
    category = "communication"
    recipes = (pipeline.EVEN_STAGES, pipeline.MORE_MICRO_BATCHES)
    bound = "communication"
    action = "analyze all ranks together to see why"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        found = costly_communication(context)
        if not found or (share := found.share(which := found.parallelism.serving("pipeline"))) < LEAST_SHARE:
            return
        evidence = found.evidence(which)
        cause = (
            f"This stage spends {ms(evidence['exposed_ms'])} {context.each_step} in sends and receives with no "
            "overlap, with the profiler on. Most of that is usually waiting for another stage, and not moving data."
        )
        problem = f"This stage of a pipeline waits for the others for {share:.0%} of the step"
        yield found.diagnosis(self, Advice(cause, pipeline.COMPARE_STAGES(), evidence, problem=problem), which)
