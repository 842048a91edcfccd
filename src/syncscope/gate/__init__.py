"""Judge and compare finished reports. Nothing here computes anything about a trace."""
