"""Where the host waits for the GPU, and for what."""
