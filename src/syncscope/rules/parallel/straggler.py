from syncscope.diagnosis.rule import Rule
from syncscope.fixes.manual import devices


class Straggler(Rule):
    """A collective finishes only when the last rank has joined it, so the slowest rank sets the pace for all. In the
    traces it looks the other way round: every other rank shows long communication, and the late one shows the least.

    Look for work that only that rank does, such as logging, saving or evaluation, for a larger shard, or for a
    busier or slower machine. The check needs several ranks, so it is in the analysis of jobs.
    """

    name = "straggler"
    title = "One rank is late, and the others wait for it"
    category = "communication"
    recipes = (devices.SPREAD_HOST_WORK,)
    bound = "communication"
    leads = True
