"""What rules are made of, and what they get to look at. The rules themselves are in `rules`."""
