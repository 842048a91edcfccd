"""The kinds of edge. The replay and the exported graph share them."""

from syncscope.trace import Code


class Link(Code):
    """Why one thing waits for another. The last two only give structure, and the replay has no use for them."""

    HOST = 0
    HAND_OFF = 1
    LAUNCH = 2
    STREAM = 3
    STREAM_WAIT = 4
    SYNC = 5
    QUEUE = 6
    LOCK = 7
    NESTING = 8
    BACKWARD = 9

    @property
    def label(self) -> str:
        """As a critical path names it."""
        return self.name.lower().replace("_", "-")


# As an exported graph names them.
EDGE_TYPES = tuple({Link.HOST: "thread-order", Link.STREAM: "stream-order"}.get(link, link.label) for link in Link)
