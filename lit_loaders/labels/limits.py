"""Limits on what a table may hold. Each is far above real data, and stops a damaged file from using up the machine."""

MOST_CELL_CHARACTERS = 131_072  # as in Python's csv module
MOST_GROUP_CHARACTERS = 1_000
MOST_CLASSES = 1_000_000
