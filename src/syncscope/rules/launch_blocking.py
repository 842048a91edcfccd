from collections.abc import Hashable
from types import MappingProxyType

from syncscope.graph.syncs import SyncKind
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints


class LaunchBlocking(SyncRule):
    """`CUDA_LAUNCH_BLOCKING=1` makes every launch wait for its kernel, so that an error is raised at the line that
    caused it. The host and the GPU then never work at the same time. It is easily left in a shell profile, a container
    image or a line of `os.environ`.

    On ROCm, `HIP_LAUNCH_BLOCKING` and `AMD_SERIALIZE_KERNEL` do the same.
    """

    name = "launch-blocking"
    title = "Every launch waits for its kernel"
    before = "# CUDA_LAUNCH_BLOCKING=1 python train.py\ny = x @ x"
    after = "# python train.py\ny = x @ x"
    before_environment = MappingProxyType({"CUDA_LAUNCH_BLOCKING": "1"})

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.LAUNCH

    def identity(self, site: Site) -> Hashable:
        return None

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        on_rocm = context.graph.trace.vendor == "rocm"
        variable = "HIP_LAUNCH_BLOCKING or AMD_SERIALIZE_KERNEL" if on_rocm else "CUDA_LAUNCH_BLOCKING"
        return Advice(
            f"No launch returns before its kernel has finished, which is what {variable} does. No one line is at "
            "fault.",
            f"Unset {variable}: look in the shell, the job script, the container image and os.environ.",
        )
