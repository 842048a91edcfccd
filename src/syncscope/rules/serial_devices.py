from collections.abc import Iterator

import numpy as np

from syncscope.graph.arrays import groups
from syncscope.rules.base import Advice, Context, Diagnosis, TraceRule
from syncscope.rules.data_parallel import data_parallel_calls
from syncscope.trace import Kind

_LEAST_SHARE = 0.10
_MOST_OVERLAP = 0.15


class SerialDevices(TraceRule):
    """A model that is split over GPUs, by hand or with `device_map="auto"`, passes each batch from one to the next.
    That adds memory and no speed: only one GPU works at a time.

    Cut the batch into micro-batches, so that the first GPU starts on the second while the next works on the first.
    `torch.distributed.pipelining` does this. If the model fits on one GPU, use DistributedDataParallel instead.
    """

    name = "serial-devices"
    title = "The GPUs work one after another"
    category = "model-parallel"
    setup = (
        f"{TraceRule.setup}\nlast = torch.cuda.device_count() - 1\n"
        "first_half, second_half = torch.nn.Linear(256, 256).cuda(0), torch.nn.Linear(256, 256).cuda(last)"
    )
    before = "y = second_half(first_half(x).cuda(last))"
    after = "y = torch.cat([second_half(first_half(part).cuda(last)) for part in x.chunk(4)])"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, work = context.graph, context.graph.work
        kernels = np.flatnonzero(graph.trace.kind[work.event] == Kind.KERNEL)
        busy = {device: context.share(work.spans(kernels[rows])) for device, rows in groups(work.device[kernels])}
        any_busy = context.share(work.spans(kernels))
        busy = {device: share for device, share in busy.items() if share >= _LEAST_SHARE * any_busy}
        # GPUs that are mostly idle rarely overlap, whatever the reason.
        if len(busy) < 2 or any_busy < 0.5 or len(data_parallel_calls(context)):
            return
        overlap = max(sum(busy.values()) / any_busy - 1, 0)
        if overlap > _MOST_OVERLAP:
            return
        shares = ", ".join(f"GPU {device} {share:.0%}" for device, share in busy.items())
        advice = Advice(
            f"{len(busy)} GPUs share the step ({shares}), and they work at the same time for only {overlap:.0%} of "
            "it, as the parts of a split model do.",
            "Pipeline micro-batches through the parts (torch.distributed.pipelining). If the model fits on one GPU, "
            "use DistributedDataParallel.",
            {"devices": len(busy), "overlap": overlap},
        )
        by_start = kernels[np.argsort(work.start[kernels], kind="stable")]
        handed_on = work.event[by_start[1:][np.diff(work.device[by_start]) != 0]]
        yield Diagnosis(self.finding(graph, handed_on, advice), handed_on)
