"""Rules on steps that take longer than the others."""
