"""Show a finished report. Nothing here computes anything about a trace."""
