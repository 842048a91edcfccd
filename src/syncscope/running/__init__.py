"""A user's command, its protected workspace, and the lives of its processes."""

from syncscope.running.command import Command
from syncscope.running.program import Program, WorkspaceError, start

__all__ = ["Command", "Program", "WorkspaceError", "start"]
