"""Edits that turn off a setting which the step pays for and does not need."""
