"""Several ranks as one job. Each is reduced to a digest where it is read; only digests meet."""
