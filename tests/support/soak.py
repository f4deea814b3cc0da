"""The long forms of tests, which `make soak` runs. Such a test has the `soak` mark."""

import itertools
import os

SOAK = bool(os.environ.get("LIT_LOADERS_SOAK"))


def combinations(cases, variants):
    """Pairs of a case and a variant. A soak has all of them, and otherwise the cases take the variants in turn."""
    if SOAK:
        return list(itertools.product(cases, variants))
    return list(zip(cases, itertools.cycle(variants), strict=False))
