"""A report for each trace as it appears: from outside a job by watching its log directory, or from inside it."""

from syncscope.watch.handler import report_handler

__all__ = ["report_handler"]
