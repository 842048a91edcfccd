"""Pairs each send of a pipeline with its receive.

Messages between two ranks arrive in the order in which they were sent. Newer traces name the peer. In older ones, a
message goes to the next stage if it belongs to a forward pass, and else to the one before.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from syncscope.analysis.job.digest import Digest
from syncscope.graph.arrays import groups
from syncscope.trace import Ints


@dataclass(frozen=True)
class Channel:
    """The messages from one rank to another. Ranks are positions in the cycle."""

    sender: int
    receiver: int
    sent: Ints  # The sender's collective, for each message
    received: Ints


def pair_messages(cycle: Sequence[Digest]) -> list[Channel]:
    position = {digest.rank: at for at, digest in enumerate(cycle)}
    # By sender and receiver, then by step number
    ends: dict[tuple[int, int], tuple[dict[int, Ints], dict[int, Ints]]] = {}
    for digest, peers in zip(cycle, find_peers(cycle), strict=True):
        mail = digest.mail
        for key, rows in groups(2 * peers + mail.is_send):
            peer, is_send = divmod(key, 2)
            sends, receives = ends.setdefault((digest.rank, peer) if is_send else (peer, digest.rank), ({}, {}))
            own = sends if is_send else receives
            own |= {step: mail.collective[rows[members]] for step, members in groups(mail.step[rows])}
    channels = []
    for (sender, receiver), (sends, receives) in ends.items():
        if steps := [step for step in sends if len(sends[step]) == len(receives.get(step, ()))]:
            sent, received = (np.concatenate([side[step] for step in steps]) for side in (sends, receives))
            channels.append(Channel(position[sender], position[receiver], sent, received))
    return channels


def find_peers(cycle: Sequence[Digest]) -> list[Ints]:
    """For each rank, the other end of each message."""
    if all((digest.mail.peer >= 0).all() for digest in cycle):
        return [digest.mail.peer for digest in cycle]
    # Frameworks number the ranks along a grid, so the run of first stages is as long as the way to the second.
    first_stages = {each.rank for each in cycle if not (each.mail.is_forward & ~each.mail.is_send).any()}
    stride = max(next(rank for rank in range(len(cycle) + 1) if rank not in first_stages), 1)
    size = max(max(each.report.world_size or 0, each.rank + 1) for each in cycle)
    return [(each.rank + np.where(each.mail.is_forward == each.mail.is_send, stride, -stride)) % size for each in cycle]


def clock_gap(cycle: Sequence[Digest], there: Channel, back: Channel | None) -> int:
    """How far the receiver's clock is ahead of the sender's. The quickest message each way takes equally long."""
    if back is None:
        return int((cycle[there.receiver].done[there.received] - cycle[there.sender].done[there.sent]).min())
    one, other = (
        int((cycle[each.receiver].done[each.received] - cycle[each.sender].arrived[each.sent]).min())
        for each in (there, back)
    )
    return (one - other) // 2
