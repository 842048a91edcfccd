"""Reports and answers in a terminal."""
