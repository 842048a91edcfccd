"""How events belong together: calls in calls, work to its launch, and threads to their duties."""
