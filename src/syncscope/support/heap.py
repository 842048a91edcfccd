"""Spares the page faults of large temporary arrays, which would be a twentieth of a large trace's time."""

import numpy as np

_MIB = 1 << 20


def keep_freed_memory() -> None:
    """Neither block is touched, so this costs no memory. With another allocator than glibc's it does nothing.

    glibc returns freed blocks to the kernel at once, until it has freed a larger one, of under 32 MiB.
    The second block therefore comes from the heap and stays there, and NumPy asks for huge pages for it.
    """
    np.empty(31 * _MIB, np.uint8)
    np.empty(30 * _MIB, np.uint8)
