import numpy as np

from syncscope.graph.loop.passes import Passes
from syncscope.graph.spans import Spans


def test_only_the_last_accumulated_pass_leads_to_the_update():
    """forward 0, backward 10-20, forward 30, backward 40-50, optimizer 60-70, forward 80, backward 90-95"""
    backward, optimizer = Spans(np.array([10, 40, 90]), np.array([20, 50, 95])), Spans(np.array([60]), np.array([70]))
    passes = Passes(np.array([0, 30, 80]), backward, optimizer, np.array([70]), has_optimizer=True)
    times = np.array([5, 15, 25, 35, 45, 55, 65, 75, 85, 92])
    assert times[passes.before_update(times)].tolist() == [45, 55, 65, 92]
