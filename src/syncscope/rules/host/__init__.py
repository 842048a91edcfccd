"""Rules on a host that cannot keep up with the GPU."""
