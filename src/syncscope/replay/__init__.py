"""Replays the graph under edits, to a steady state. docs/reference/replay.md describes the model."""
