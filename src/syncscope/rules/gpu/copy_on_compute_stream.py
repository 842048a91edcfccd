from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, TraceRule
from syncscope.findings.units import ms, size
from syncscope.fixes.manual import copies
from syncscope.replay.costs import Remedy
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
    recipes = (copies.UPLOAD_ON_SIDE_STREAM,)
    bound = "gpu"
    problem = "Uploads keep the GPU from computing"
    action = "move them to a side stream"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace, work = context.graph, context.graph.trace, context.graph.work
        rows = work.linked[trace.role[work.event[work.linked]] == Role.TO_DEVICE]
        rows = rows[
            np.isin(work.stream[rows], graph.compute_streams) & ~np.isin(rows, graph.syncs.own_work, kind="table")
        ]
        copying = work.spans(rows)
        if trace.framework != "torch" or context.share(copying) < _LEAST_SHARE:
            return
        nbytes = trace.nbytes[work.event[rows]].clip(min=0).sum() / len(graph.steps)
        evidence = {"copy_ms": context.gpu_per_step_ms(copying), "bytes_per_step": float(nbytes)}
        advice = Advice(
            f"Uploads take {ms(evidence['copy_ms'])} {context.each_step} ({size(nbytes)}) on the stream that runs the "
            "model, whose kernels wait meanwhile.",
            copies.UPLOAD_ON_SIDE_STREAM(),
            evidence,
        )
        calls = np.sort(work.call[rows])
        place = context.places.at(int(calls[0]))
        yield Diagnosis(rule=self, advice=advice, events=calls, place=place, remedy=Remedy(off_stream=rows))
