"""One rank's collectives, and the strategy that each serves."""
