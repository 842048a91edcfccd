"""From a recording to a patch: finds its source, asks the writers in `fixes` for changes, and times them."""
