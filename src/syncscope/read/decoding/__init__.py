"""JSON text to a table of events, whatever profiler wrote it."""
