"""A table of events to a `Trace`: the steps that all profilers share."""
