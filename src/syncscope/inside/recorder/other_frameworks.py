"""What to do with a program that the recorder cannot record."""

from collections.abc import Container

_HOW_TO_RECORD = {
    "jax": ("JAX", 'put a few warm steps inside `with jax.profiler.trace("out"):`'),
    "tensorflow": (
        "TensorFlow",
        'put a few warm steps between `tf.profiler.experimental.start("out")` and `tf.profiler.experimental.stop()`',
    ),
}


def advice_for(modules: Container[str]) -> str | None:
    """For a program that imports these modules."""
    for module, (name, how) in _HOW_TO_RECORD.items():
        if module in modules:
            return (
                f"`syncscope run` records only PyTorch, and cannot record {name}. "
                f"Instead {how}, and then run `syncscope analyze out`."
            )
    return None
