from syncscope.graph.syncs import SyncKind
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.rules.related import related_operator
from syncscope.trace import Ints, Role


class ScalarRead(SyncRule):
    """`.item()`, `float(t)` and `int(t)` need a value that the GPU has yet to compute, so the host stops until
    everything queued before it has run. The GPU then has nothing to do until the host has prepared more.

    The same read hides wherever a tensor stands in for a Python number: a slice bound, a pool size, an f-string. In
    JAX it is `float(x)` or `np.asarray(x)`, and in TensorFlow `.numpy()`.

    Keep the value on the GPU, and read it when you log. Keep sizes as Python numbers.
    """

    name = "scalar-read"
    title = "A number is read back from the GPU"
    drops_copy = True
    setup = f'{SyncRule.setup}\ntotal = torch.zeros((), device="cuda")'
    before = "total = x.mean().item()"
    after = "total += x.mean().detach()  # Read total.item() once in a hundred steps"

    def matches(self, site: Site) -> bool:
        unnamed_scalar = site.op is None and site.direction == Role.TO_HOST and 0 < site.nbytes <= 8
        array_read = site.kind == SyncKind.ARRAY_READ
        return (
            site.within("item", "_local_scalar_dense") or array_read or (site.kind == SyncKind.COPY and unnamed_scalar)
        )

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        waits = "so the host stops until all queued GPU work is done."
        if site.framework == "jax":
            return Advice(
                f"float(x), x.item() or np.asarray(x) needs a jax.Array's value, {waits} That ends asynchronous "
                "dispatch.",
                "Keep metrics as jax.Arrays, and fetch them with jax.device_get every N steps; or read the value of "
                "the step before, after dispatching this one.",
            )
        if site.framework == "tensorflow":
            return Advice(
                f".numpy() or float(t) needs a tensor's value, {waits}",
                "Accumulate in a tf.Variable or a Keras metric and read it every N steps. In Keras, pass "
                "steps_per_execution to compile().",
            )
        if site.op not in (None, "aten::item", "aten::_local_scalar_dense"):
            return Advice(
                f"{site.op} reads a value from one of its GPU arguments, {waits}",
                f"Pass that argument of {site.op} as a Python number, or give the size that it would work out.",
            )
        cause = f".item(), float() or int() needs a GPU tensor's value, {waits}"
        related = related_operator(site) or ""
        if "scatter" in related or "index_add" in related:
            return Advice(
                f"{cause} The value is the number of groups to pool into.",
                "Pass the number of groups yourself: in PyTorch Geometric, size=batch.num_graphs or dim_size=.",
            )
        if related:
            return Advice(cause, "Keep the pool size as a Python int, not as a tensor or a buffer on the GPU.")
        return Advice(
            cause,
            "Keep the value on the GPU (total += loss.detach()) and call .item() only when you log, every N steps. "
            "If it is a size or an index, keep it as a Python number.",
        )
