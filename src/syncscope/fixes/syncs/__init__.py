"""Edits that remove a sync, or make it rare."""
