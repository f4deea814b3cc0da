"""The reference model of the command line, with its training, loading, scoring and serving."""
