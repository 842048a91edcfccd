from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.cat_and_pool import related_operator
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import no_remedy, reads
from syncscope.fixes.syncs import deferred_reads, rare_logging
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints, Role

# These take a tensor in place of a number, and read it.
_TAKE_NUMBERS = (
    "arange",
    "full",
    "linspace",
    "logspace",
    "narrow",
    "fill",
    "masked_fill",
    "index",
    "select",
    "slice",
    "tensor_split",
    "clamp",
)


class ScalarRead(SyncRule):
    """`.item()`, `float(t)` and `int(t)` need a value that the GPU has yet to compute, so the host stops until
    everything queued before it has run. The GPU then has nothing to do until the host has prepared more.

    The same read happens wherever a tensor is used as a Python number: a slice bound, a pool size, an f-string. In JAX
    it is `float(x)` or `np.asarray(x)`, and in TensorFlow `.numpy()`.

    Keep the value on the GPU, and read it when you log. Keep sizes as Python numbers.
    """

    name = "scalar-read"
    title = "A number is read back from the GPU"
    recipes = (
        deferred_reads.RUNNING_SUM,
        deferred_reads.COLLECT_VALUES,
        rare_logging.LOG_RARELY,
        reads.SIZE_ON_HOST,
        reads.TABLE_ON_GPU,
        reads.GIVE_GROUP_COUNT,
        reads.PASS_A_NUMBER,
        reads.KEEP_TOKENS,
    )
    drops_copy = True

    def matches(self, site: Site) -> bool:
        unnamed_scalar = site.op is None and site.direction == Role.TO_HOST and 0 < site.nbytes <= 8
        array_read = site.kind == SyncKind.ARRAY_READ
        return (
            site.within("item", "_local_scalar_dense") or array_read or (site.kind == SyncKind.COPY and unnamed_scalar)
        )

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        stops = "so the host stops until all queued GPU work is done."
        if site.framework == "jax":
            return Advice(
                f"float(x), x.item() or np.asarray(x) needs a jax.Array's value, {stops} That ends asynchronous "
                "dispatch.",
                reads.FETCH_JAX_ARRAYS_LATER(),
            )
        if site.framework == "tensorflow":
            return Advice(f".numpy() or float(t) needs a tensor's value, {stops}", reads.ACCUMULATE_IN_TENSORFLOW())
        if site.op not in (None, "aten::item", "aten::_local_scalar_dense"):
            recipe = reads.PASS_A_NUMBER if site.within(*_TAKE_NUMBERS) else no_remedy.INSIDE_OPERATOR
            return Advice(f"{site.op} reads a value from the GPU, {stops}", recipe(op=site.op or ""))
        cause = f".item(), float() or int() needs a GPU tensor's value, {stops}"
        related = related_operator(site) or ""
        if "scatter" in related or "index_add" in related:
            return Advice(f"{cause} The value is the number of groups to pool into.", reads.GIVE_GROUP_COUNT())
        if related:
            return Advice(cause, reads.SIZE_ON_HOST(size="the pool size"))
        is_choice = site.previous_ops[:1] in (("aten::argmax",), ("aten::multinomial",))
        # A sum of whole numbers or of booleans has 8 bytes, and few programs compute in float64.
        is_count = site.nbytes == 8 and site.previous_ops[:1] == ("aten::sum",)
        fallback = (
            reads.KEEP_TOKENS if is_choice else deferred_reads.DEFER_COUNT if is_count else deferred_reads.DEFER_READ
        )
        return Advice(cause, site.line.for_read(is_count=is_count) or fallback())
