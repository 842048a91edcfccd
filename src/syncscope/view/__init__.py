"""Finished analyses as the data that the front end draws, and as a trace for Perfetto."""
