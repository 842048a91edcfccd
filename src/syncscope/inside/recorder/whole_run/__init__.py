"""Watches all the steps of a run at little cost, and chooses which to record."""
