"""Traces of torch.profiler, and what the recorder adds to them."""
