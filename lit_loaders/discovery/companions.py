"""Finds files in class folders that only accompany an image, such as masks and thumbnails, whatever their names.

A companion's name is made from its image's. So a few samples are each searched for others that have the same numbers
in their names. Where the names leave doubt, as with 7_left.jpg and 7_right.jpg, the pixels decide.
"""

import collections
import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from lit_loaders._base.errors import LoaderError
from lit_loaders._base.notices import Notice
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.opening import open_image
from lit_loaders.images.pillow import to_pil
from lit_loaders.sources.subset import SourceSubset

_PROBED_PLACES = 12
_MAX_MATCHES = 20
_MAX_PAIRS_DECODED = 3
# The side to which images are reduced, the most levels of a mask, and the mean difference between two equal pictures.
_SIDE = 32
_FEW_LEVELS = 8
_SAME_PICTURE_LEVELS = 8
_WORD = re.compile(r"[^\W\d_]+")


class _Pair(NamedTuple):
    """Two samples with related names, by their indices in the source."""

    image: int
    other: int


def companion_notice(part: SourceSubset) -> Notice | None:
    """A warning if several of the probed images have a companion that is named in the same way."""
    if not part.traits.labels_are_folders or not hasattr(part.source, "names"):
        return None
    names = part.source.names
    pairs_by_naming = collections.defaultdict(list)
    for pair in _related_pairs(part):
        pairs_by_naming[_naming(names[pair.image], names[pair.other])].append(pair)
    repeated = [pairs[0] for pairs in pairs_by_naming.values() if len(set(map(frozenset, pairs))) > 1]

    by_name = (pair for pair in repeated if _extends_name(names[pair.other], names[pair.image]))
    by_pixels = (pair for pair in repeated[:_MAX_PAIRS_DECODED] if _is_made_from_other(part, pair))
    found = next(itertools.chain(by_name, by_pixels), None)
    if found is None:
        return None
    return Notice.warning(
        "companion-files",
        f"{part.origin} has files that seem to belong to one image, as a mask, a thumbnail or a copy does, and each is "
        f"used as a sample: {names[found.image]!r} and {names[found.other]!r}. Leave the extra ones out with "
        "FolderSource(path, suffixes=[...]) or ignore=[...], or list the images in a table.",
    )


def _related_pairs(part: SourceSubset) -> Iterator[_Pair]:
    names = part.source.names
    labels = part.source.target_values
    places = np.linspace(0, len(part) - 1, _PROBED_PLACES).astype(int).tolist()
    # Images and their companions may alternate.
    probes = {part.source_index(row) for place in places for row in (max(place - 1, 0), place)}
    rows_of_label: dict[int, np.ndarray] = {}
    for probe in sorted(probes):
        folder, _, name = names[probe].rpartition("/")
        stem = posixpath.splitext(name)[0]
        numbers = _numbers_in(name)
        longest_word = max(_WORD.findall(stem), key=len, default=re.escape(stem))
        key = r"\D{1,40}".join(numbers) or longest_word
        # The search covers the probe's class, and any class that its folder is named after, as cat_masks/ is.
        related = [label for label, class_name in enumerate(part.source.classes or ()) if class_name in folder]
        for label in {*related, int(labels[probe])}:
            if label not in rows_of_label:
                rows_of_label[label] = np.flatnonzero(labels == label)
            matches = names.search(rf"{key}(?!\d)", rows_of_label[label])
            for other in itertools.islice(matches, _MAX_MATCHES):
                is_related = _numbers_in(names[other]) == numbers or _extends_name(names[other], names[probe])
                if is_related and other != probe:
                    yield _Pair(probe, other)


def _numbers_in(path: str) -> list[str]:
    stem = posixpath.splitext(posixpath.basename(path))[0]
    return re.findall(r"\d+", stem)


def _naming(name: str, other: str) -> tuple[frozenset[str], bool]:
    """The words that only the other name has, and whether it has more folders. Many companions share these."""
    own_words = frozenset(_WORD.findall(other)) - frozenset(_WORD.findall(name))
    is_deeper = other.count("/") > name.count("/")
    return own_words, is_deeper


def _extends_name(other: str, name: str) -> bool:
    """Whether a file lies beside another, and has its name with another extension or with further words."""
    folder, stem = posixpath.split(posixpath.splitext(name)[0])
    other_folder, other_stem = posixpath.split(posixpath.splitext(other)[0])
    added, count = re.subn(rf"(?<![^\W_]){re.escape(stem)}(?![^\W_])", "", other_stem, count=1)
    return folder == other_folder and count == 1 and (not added or bool(_WORD.search(added)))


def _is_made_from_other(part: SourceSubset, pair: _Pair) -> bool:
    """Whether two images have one shape, and are one picture in two sizes, or a picture and a map of it."""
    try:
        first, second = (to_pil(open_image(part.source[index][0], DecodeOptions()).whole()) for index in pair)
    except (LoaderError, OSError):  # loading reports it
        return False
    if abs(first.width * second.height - first.height * second.width) > max(first.size) + max(second.size):
        return False
    if first.size != second.size:
        means = [np.asarray(image.resize((_SIDE // 4, _SIDE // 4)), float) for image in (first, second)]
        if np.abs(means[0] - means[1]).mean() < _SAME_PICTURE_LEVELS:
            return True
    reduced = [image.resize((_SIDE, _SIDE), Image.Resampling.NEAREST) for image in (first, second)]
    samples = [np.asarray(image).reshape(-1, 3) for image in reduced]
    has_few_levels = [len(np.unique(pixels, axis=0)) <= _FEW_LEVELS for pixels in samples]
    is_grey = [not np.ptp(pixels, axis=1).any() for pixels in samples]
    return has_few_levels[0] != has_few_levels[1] or is_grey[0] != is_grey[1]
