"""Loaders: which batches are needed next, and how they get from the workers to the device."""
