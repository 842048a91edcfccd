from syncscope.diagnosis.rule import Rule
from syncscope.fixes.manual import devices


class Straggler(Rule):
    """A collective finishes only when the last rank has joined it, so the slowest rank delays all. The traces are
    misleading: the other ranks show long communication, and the late rank shows the least.

    Look for work that only that rank does, such as logging, saving or evaluation, for a larger shard, or for a busier
    or slower machine. The rule needs the traces of several ranks.
    """

    name = "straggler"
    title = "One rank is late, and the others wait for it"
    category = "communication"
    recipes = (devices.SPREAD_HOST_WORK,)
    bound = "communication"
    leads = True
