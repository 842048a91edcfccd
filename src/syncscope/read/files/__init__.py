"""Where traces come from: folders, archives, URLs and their compression."""
