"""Rules on the GPU's own work."""
