"""Limits on what a table may hold. Each is far above real data, and stops a damaged file from using up the machine."""

MAX_CELL_CHARACTERS = 131_072  # as in Python's csv module
MAX_GROUP_CHARACTERS = 1_000
MAX_CLASSES = 1_000_000
