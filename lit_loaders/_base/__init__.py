"""Errors, notices, argument checks, options, seeds and serialisation, which every other package uses."""
