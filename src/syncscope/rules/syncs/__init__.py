"""Rules on each way in which the host waits for the GPU."""
