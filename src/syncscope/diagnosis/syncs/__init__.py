"""From a trace's syncs to one diagnosis for each site, with advice that fits its place."""
