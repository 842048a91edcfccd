"""Edits that make a data loader keep up with the step."""
