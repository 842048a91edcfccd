"""Edits that make the GPU's own work faster."""
