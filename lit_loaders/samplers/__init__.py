"""Which samples, with which seeds, make up each step on each rank. This package knows nothing of the data."""
