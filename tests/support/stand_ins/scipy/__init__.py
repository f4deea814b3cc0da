"""A stand-in for SciPy in the processes that tests start, to each of which torchmetrics' import of it adds a second."""
