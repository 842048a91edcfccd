"""Findings and reports: plain data that every output shows and the gate judges."""
