"""Fixes for launches that cost more than their kernels."""

from syncscope.advice.recipe import Example, Recipe

CAPTURE = Recipe(
    kind="cuda-graph",
    sentence="Launch less often, with a CUDA graph.",
    example=Example(before="y = x @ x", after="y = x @ x", result="y"),
)
