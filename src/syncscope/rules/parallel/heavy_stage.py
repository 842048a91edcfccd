from syncscope.diagnosis.rule import Rule
from syncscope.fixes.manual.parallel import pipeline


class HeavyStage(Rule):
    """Every micro-batch passes through every stage, so the slowest stage is the bottleneck. The others wait for it in
    their sends and receives.

    Move some of its work to other stages. The speedup assumes exactly equal stages, and whole layers seldom divide so
    well. The rule needs the traces of all stages.
    """

    name = "heavy-stage"
    title = "One pipeline stage is slower than the others"
    category = "communication"
    recipes = (pipeline.EVEN_STAGES,)
    bound = "gpu"
    is_ceiling = True
