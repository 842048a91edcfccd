from syncscope.diagnosis.rule import Rule
from syncscope.fixes.manual.parallel import pipeline


class HeavyStage(Rule):
    """Every micro-batch passes through every stage, so the slowest stage sets the pace. The others wait for it in their
    sends and receives.

    Its work can be moved, and not removed. The gain is that of stages with exactly equal work, and whole layers seldom
    divide so well. The check needs all stages, so it is in the analysis of jobs.
    """

    name = "heavy-stage"
    title = "One stage of the pipeline holds up the others"
    category = "communication"
    recipes = (pipeline.EVEN_STAGES,)
    bound = "gpu"
    is_ceiling = True
