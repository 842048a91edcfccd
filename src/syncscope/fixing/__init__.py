"""Turns findings into edits of the user's source, and tries them.

The source is understood through `ast`, and never run here. LibCST, in `rewrite`, writes the edits.
"""
