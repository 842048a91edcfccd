from syncscope.diagnosis.rule import Rule
from syncscope.fixes.manual.parallel import pipeline


class PipelineBubble(Rule):
    """A pipeline fills at the start of each step and drains at its end. Meanwhile even the busiest stage waits. With
    `p` equal stages and `m` micro-batches, that is `(p - 1) / (m + p - 1)` of the step.

    Smaller micro-batches shorten the bubble, until they no longer fill the GPU or the host cannot launch them fast
    enough. GPipe and 1F1B have the same bubble. The rule needs the traces of all stages.
    """

    name = "pipeline-bubble"
    title = "Pipeline bubble: stages are idle while the pipeline fills and drains"
    category = "communication"
    recipes = (pipeline.MORE_MICRO_BATCHES,)
    bound = "communication"
    is_ceiling = True
