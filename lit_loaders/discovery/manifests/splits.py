"""The split of each row of a manifest, where other files list the images of each split."""

import os
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from lit_loaders._base.errors import DataError
from lit_loaders._base.splits import SPLITS
from lit_loaders.discovery.manifests.listing import ManifestListing
from lit_loaders.discovery.vocabulary import split_of_table
from lit_loaders.storage.paths import join


class SplitList(NamedTuple):
    """A list's path and its index. Its split column gives its images' splits, or else its name does."""

    path: str
    listed: ManifestListing


def put_splits(index: ManifestListing, paths: list[str], lists: Iterable[SplitList]) -> None:
    """Gives `index` the split of each of its `paths`. One that is in no list is left for prediction."""
    splits: dict[str, int] = {}
    for path, listed in lists:
        names, named = listed.names.tolist(), split_of_table(os.path.basename(path))
        if listed.split_codes is None and named is None:
            raise DataError(f"{path} has no split column, and its name is not that of a split, such as train.txt.")
        codes = (
            listed.split_codes.tolist() if listed.split_codes is not None else [SPLITS.index(str(named))] * len(names)
        )
        for name, code in zip(names, codes, strict=True):
            if (other := splits.setdefault(join(listed.root, name), code)) != code:
                raise DataError(f"{path} puts {name} into {SPLITS[code]}, and it is in {SPLITS[other]} already.")
    index.split_codes = np.array([splits.get(path, SPLITS.index("predict")) for path in paths], np.int8)
    if unlisted := sum(path not in splits for path in paths):
        index.guesses.append(f"{unlisted:,} row(s) are in no split's list, so they are the predict split")
