"""Edits that do the same work with fewer launches."""
