"""Finds the images that two splits share. Files are compared by their paths, and other samples by their indices."""

import functools
import itertools
import os
from typing import Any

import numpy as np
from torch.utils.data import Subset

from lit_loaders._base.notices import Notice
from lit_loaders.sources.base import BuiltInSource
from lit_loaders.sources.files import FileSource
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage.paths import as_location, inside, is_url, with_slashes

SPLITS_SHARE_IMAGES = "splits-share-images"
# Paths are first compared by this many of their last bytes, which takes no Python for each sample.
_TAIL_BYTES = 24
# Pairs of parts are compared one by one, which would take minutes for two lists of thousands.
_MAX_PAIRS = 10_000


def overlap_notice(
    split: str, parts: list[SourceSubset], other_split: str, other_parts: list[SourceSubset]
) -> Notice | None:
    names = []
    for part, other in itertools.islice(itertools.product(parts, other_parts), _MAX_PAIRS):
        if isinstance(part.unwrapped, FileSource) and isinstance(other.unwrapped, FileSource):
            names += _shared_files(part, other)
        else:
            names += _shared_samples(part, other)
    if not names:
        return None
    return Notice.warning(
        SPLITS_SHARE_IMAGES,
        f"{len(set(names)):,} image(s) are in both {other_split} and {split}, such as {min(names)}. "
        f"The {split} results are then no fair measure. Keep each image in one split.",
    )


def _shared_files(part: SourceSubset, other: SourceSubset) -> list[str]:
    roots = [_without_links(files.root) for files in (part.unwrapped, other.unwrapped)]
    is_one_within_other = any(inside(outer, inner + "/") is not None for outer, inner in itertools.permutations(roots))
    if all(roots) and not is_one_within_other:
        return []
    length = _TAIL_BYTES
    if not all(roots) or roots[0] != roots[1]:
        # One file has two names then, and only the shorter is sure to be the end of both.
        length = min(length, *(subset.unwrapped.names.lengths().min() for subset in (part, other)))
    hashes = _tail_hashes(part, length)
    other_hashes = _tail_hashes(other, length)
    # A repeat within one split is then kept too, and its path tells. Removing repeats would take ten times as long.
    common = np.intersect1d(hashes, other_hashes, assume_unique=True)
    if not len(common):
        return []
    return list(_paths_at(part, np.isin(hashes, common)) & _paths_at(other, np.isin(other_hashes, common)))


def _tail_hashes(part: SourceSubset, length: int) -> np.ndarray:
    hashes: np.ndarray = part.unwrapped.names.tail_hashes(length)
    return hashes if part.rows is None else hashes[part.rows]


def _paths_at(part: SourceSubset, mask: np.ndarray) -> set[str]:
    paths = (part.unwrapped.name(part.source_index(row)) for row in np.flatnonzero(mask).tolist())
    # Only a Dataset's paths may be relative.
    if part.files is not None:
        paths = (as_location(path) for path in paths)
    real_folder = functools.cache(_without_links)
    return {f"{real_folder(folder)}/{name}" for folder, _, name in (path.rpartition("/") for path in paths)}


def _without_links(folder: str) -> str:
    if not folder or is_url(folder):
        return folder
    return with_slashes(os.path.realpath(folder))


def _shared_samples(part: SourceSubset, other: SourceSubset) -> list[str]:
    source, indices = _innermost(part)
    other_source, other_indices = _innermost(other)
    if not _is_same_source(source, other_source):
        return []
    indices = _or_all(indices, source)
    shared = indices[np.isin(indices, _or_all(other_indices, source), kind="table")]
    return [f"sample {index} of {part.origin}" for index in shared.tolist()]


def _innermost(part: SourceSubset) -> tuple[Any, np.ndarray | None]:
    """The source within any Subsets, and the part's indices into it. None stands for all."""
    source = part.source
    indices = part.rows
    while type(source) is Subset:
        subset_indices = np.asarray(source.indices, np.int64)
        indices = subset_indices if indices is None else subset_indices[indices]
        source = source.dataset
    return source, indices


def _or_all(indices: np.ndarray | None, source: Any) -> np.ndarray:
    return np.arange(len(source)) if indices is None else indices


def _is_same_source(first: Any, second: Any) -> bool:
    if not isinstance(first, BuiltInSource) or not isinstance(second, BuiltInSource) or first.in_memory:
        return first is second
    is_on_disk = first.origin == as_location(first.origin)
    is_opened_alike = (type(first), first.origin, first.variant) == (type(second), second.origin, second.variant)
    return first is second or (is_on_disk and is_opened_alike)
