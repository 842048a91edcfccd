"""Rules on several GPUs and ranks."""
