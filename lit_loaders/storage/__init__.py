"""File access: local paths, URLs, archives, memory maps, and the cache folder with its saved indexes."""
