"""The whole training step as one CUDA graph: the helper that a patch adds, and the writer of that patch."""
