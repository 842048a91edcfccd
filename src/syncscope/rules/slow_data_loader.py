from collections.abc import Iterator

from syncscope.findings.units import ms
from syncscope.replay.costs import Remedy
from syncscope.rules.base import Advice, Context, Diagnosis, TraceRule
from syncscope.trace import NS_PER_MS, Role

_LEAST_SHARE = 0.08


class SlowDataLoader(TraceRule):
    """Time in the data loader is free while the GPU still has work queued. This rule counts only the part in which the
    GPU sat idle.

    With `num_workers=0` the training process decodes every sample itself. With workers, a wait means that they cannot
    keep up: add more, or make each sample cheaper.
    """

    name = "slow-data-loader"
    title = "The GPU waits for the data loader"
    category = "input-pipeline"
    setup = "import torch\nfrom torch.utils.data import DataLoader\n\ndataset = torch.randn(512, 64)"
    before = "loader = DataLoader(dataset, batch_size=64)"
    after = "loader = DataLoader(dataset, batch_size=64, num_workers=8, pin_memory=True, persistent_workers=True)"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        graph, trace = context.graph, context.graph.trace
        starved = context.idle.caused_by("input")
        if context.share(starved) < _LEAST_SHARE:
            return
        loads = graph.in_foreground(trace.with_role(Role.DATA_LOAD))
        loads = loads[graph.nesting.nearest_to(graph.nesting.parent[loads], trace.role == Role.DATA_LOAD) < 0]
        longest = int(loads[(trace.end[loads] - trace.start[loads]).argmax()])
        evidence = {"loader_ms": context.per_step_ms(graph.loading), "gpu_idle_ms": context.per_step_ms(starved)}
        cause = (
            f"Getting a batch takes {ms(evidence['loader_ms'])} {context.each_step}, and the GPU is idle for "
            f"{ms(evidence['gpu_idle_ms'])} of that."
        )
        if trace.framework == "jax":
            fix = (
                "Prepare batches ahead in another thread or process, and jax.device_put the next one while this step "
                "runs. In Keras, pass fit() a prefetched tf.data.Dataset, or a PyDataset with workers."
            )
        elif trace.framework == "tensorflow":
            fix = "Prepare batches ahead: map(f, num_parallel_calls=tf.data.AUTOTUNE).prefetch(tf.data.AUTOTUNE)."
        elif "SingleProcess" in trace.name_of(longest):
            cause += " The loader has no workers, so the training process prepares every sample itself."
            fix = (
                "Give the DataLoader num_workers (start with one for each free core), pin_memory=True and "
                "persistent_workers=True."
            )
        else:
            cause += " The loader's workers do not keep up."
            fix = (
                "Raise num_workers if there are free cores, or make samples cheaper: decode once and cache, or "
                "augment on the GPU."
            )
        finding = self.finding(graph, loads, Advice(cause, fix, evidence), context.places.at(longest))
        finding.blocked_ms = starved.total / NS_PER_MS
        yield Diagnosis(finding, loads, Remedy(host=graph.loading))
