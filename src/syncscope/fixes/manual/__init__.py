"""Fixes that only a person can make, by topic: words and a tested example, and no writer."""
