"""Rules on one setting or call that slows every step."""
