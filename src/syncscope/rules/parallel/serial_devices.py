from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.host_time import data_parallel_calls
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.fixes.manual import devices
from syncscope.graph.arrays import groups
from syncscope.trace import Kind

_LEAST_SHARE = 0.10
_MOST_OVERLAP = 0.15


class SerialDevices(TraceRule):
    """A model that is split over GPUs, in your code or with `device_map="auto"`, passes each batch from one to the
    next. That adds memory and no speed: only one GPU works at a time.

    Cut the batch into micro-batches, so that the first GPU starts on the second while the next works on the first.
    `torch.distributed.pipelining` does this. If the model fits on one GPU, use DistributedDataParallel instead.
    """

    name = "serial-devices"
    title = "The GPUs work one after another"
    category = "model-parallel"
    recipes = (devices.PIPELINE,)
    bound = "gpu"
    problem = "The GPUs work one after another, so only one is busy at a time"
    action = "pipeline micro-batches through them"
    leads = True

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, work = context.graph, context.graph.work
        kernels = np.flatnonzero(graph.trace.kind[work.event] == Kind.KERNEL)
        busy = {device: context.share(work.spans(kernels[rows])) for device, rows in groups(work.device[kernels])}
        any_busy = context.share(work.spans(kernels))
        busy = {device: share for device, share in busy.items() if share >= _LEAST_SHARE * any_busy}
        # GPUs that are mostly idle rarely overlap, whatever the reason.
        if len(busy) < 2 or any_busy < 0.5 or len(context.once(data_parallel_calls)):
            return
        overlap = max(sum(busy.values()) / any_busy - 1, 0)
        if overlap > _MOST_OVERLAP:
            return
        shares = ", ".join(f"GPU {device} {share:.0%}" for device, share in busy.items())
        advice = Advice(
            f"{len(busy)} GPUs share the step ({shares}), and they work at the same time for only {overlap:.0%} of "
            "it, as the parts of a split model do.",
            devices.PIPELINE(),
            {"devices": len(busy), "overlap": overlap},
        )
        by_start = kernels[np.argsort(work.start[kernels], kind="stable")]
        handed_on = work.event[by_start[1:][np.diff(work.device[by_start]) != 0]]
        yield Diagnosis(rule=self, advice=advice, events=handed_on)
