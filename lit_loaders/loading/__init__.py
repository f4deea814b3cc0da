"""Joins sources, samplers, transforms and the pool, and delivers batches. Knows nothing of Lightning."""
