"""All the steps of a run that the recorder watched, and their stalls."""
