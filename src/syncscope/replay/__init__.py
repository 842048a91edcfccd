"""Replays the graph under edits, to a steady state. docs/replay.md describes the model."""
