"""Which samples, with which seeds, make step s on rank r. Knows nothing of the data."""
