"""The work behind the commands that need no model: checking, packing, tuning, and managing the cache."""
