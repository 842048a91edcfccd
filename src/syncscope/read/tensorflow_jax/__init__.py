"""Traces of the profilers of TensorFlow and JAX."""
