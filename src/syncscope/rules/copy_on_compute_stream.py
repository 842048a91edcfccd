from collections.abc import Iterator

import numpy as np

from syncscope.findings.units import ms, size
from syncscope.replay.costs import Remedy
from syncscope.rules.base import Advice, Context, Diagnosis, TraceRule
from syncscope.trace import Role

_LEAST_SHARE = 0.10


class CopyOnComputeStream(TraceRule):
    """A pinned, `non_blocking` upload frees the host, but not the GPU: work on one stream runs in order, so the model's
    kernels wait for it. The GPU's copy engine could have moved the next batch while they ran.

    Upload the next batch on a side stream, and make the compute stream wait for it just before it is used.
    """

    name = "copy-on-compute-stream"
    title = "Uploads share the compute stream"
    category = "transfer"
    setup = f"{TraceRule.setup}\nbatch = torch.randn(4096, 4096).pin_memory()\nside = torch.cuda.Stream()"
    before = "y = x @ x\nfollowing = batch.cuda(non_blocking=True)"
    after = (
        "y = x @ x\nwith torch.cuda.stream(side):\n    following = batch.cuda(non_blocking=True)\n"
        "torch.cuda.current_stream().wait_stream(side)\nfollowing.record_stream(torch.cuda.current_stream())"
    )

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, work = context.graph, context.graph.trace, context.graph.work
        rows = work.linked[trace.role[work.event[work.linked]] == Role.TO_DEVICE]
        rows = rows[np.isin(work.stream[rows], graph.compute_streams) & ~np.isin(rows, graph.syncs.own_work)]
        copying = work.spans(rows)
        if trace.framework != "torch" or context.share(copying) < _LEAST_SHARE:
            return
        nbytes = trace.nbytes[work.event[rows]].clip(min=0).sum() / len(graph.steps)
        evidence = {"copy_ms": context.gpu_per_step_ms(copying), "bytes_per_step": float(nbytes)}
        advice = Advice(
            f"Uploads take {ms(evidence['copy_ms'])} {context.each_step} ({size(nbytes)}) on the stream that runs the "
            "model, whose kernels wait meanwhile.",
            "Upload the next batch on a side stream while this one computes, and join with wait_stream. Or send less: "
            "upload uint8 and convert on the GPU.",
            evidence,
        )
        calls = np.sort(work.call[rows])
        finding = self.finding(graph, calls, advice, context.places.at(int(calls[0])))
        yield Diagnosis(finding, calls, Remedy(off_stream=rows))
