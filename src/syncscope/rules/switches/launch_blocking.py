from collections.abc import Hashable

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import waits
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints


class LaunchBlocking(SyncRule):
    """`CUDA_LAUNCH_BLOCKING=1` makes every launch wait for its kernel, so that an error is raised at the line that
    caused it. The host and the GPU then never work at the same time. It is easy to forget in a shell profile, a
    container image or a line of `os.environ`.

    On ROCm, `HIP_LAUNCH_BLOCKING` and `AMD_SERIALIZE_KERNEL` do the same.
    """

    name = "launch-blocking"
    title = "Every launch waits for its kernel"
    recipes = (waits.UNSET_LAUNCH_BLOCKING,)
    problem = title
    action = "switch launch blocking off"
    leads = True

    def matches(self, site: Site) -> bool:
        return site.kind == SyncKind.LAUNCH

    def identity(self, site: Site) -> Hashable:
        return None

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        on_rocm = context.graph.trace.vendor == "rocm"
        variable = "HIP_LAUNCH_BLOCKING or AMD_SERIALIZE_KERNEL" if on_rocm else "CUDA_LAUNCH_BLOCKING"
        return Advice(
            f"No launch returns before its kernel has finished, which is what {variable} does. No single line is the "
            "cause.",
            waits.UNSET_LAUNCH_BLOCKING(variable=variable),
        )
