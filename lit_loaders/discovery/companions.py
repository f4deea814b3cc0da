"""Finds files in class folders that only accompany an image, such as masks and thumbnails, whatever their names.

A companion's name is made from its image's. So a few samples are each searched for others that have the same numbers
in their names. Real samples may be named so too, as 7_left.jpg and 7_right.jpg are, so the pixels decide.
"""

import collections
import itertools
import posixpath
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lit_loaders._base.errors import LoaderError
from lit_loaders._base.notices import Notice
from lit_loaders.discovery.vocabulary import words_of
from lit_loaders.images.summary import ImageSummary
from lit_loaders.sources.subset import SourceSubset

_PROBED_PLACES = 12
_MAX_MATCHES = 20
_MAX_NAMINGS_DECODED = 4
# The most colours of a mask, and the mean difference in grey levels between two sizes of one picture.
_FEW_COLOURS = 8
_SAME_PICTURE_LEVELS = 8


class _Pair(NamedTuple):
    """Two samples with related names, by their indices in the source."""

    image: int
    other: int


def companion_notice(part: SourceSubset) -> Notice | None:
    """A warning if several of the probed images have a companion that is named in the same way."""
    if not part.traits.labels_are_folders or not hasattr(part.source, "names"):
        return None
    names = part.source.names
    pairs_by_naming: dict[object, list[_Pair]] = collections.defaultdict(list)
    for pair in _related_pairs(part):
        pairs = pairs_by_naming[_naming(names[pair.image], names[pair.other])]
        if all(set(pair).isdisjoint(earlier) for earlier in pairs):
            pairs.append(pair)

    commonest_first = sorted(pairs_by_naming.values(), key=len, reverse=True)
    for pairs in commonest_first[:_MAX_NAMINGS_DECODED]:
        if len(pairs) > 1 and all(_is_made_from_other(part, pair) for pair in pairs[:2]):
            return Notice.warning(
                "companion-files",
                f"{part.origin} has files that seem to belong to one image, as a mask, a thumbnail or a copy does, and "
                f"each is used as a sample: {names[pairs[0].image]!r} and {names[pairs[0].other]!r}. Leave the extra "
                "ones out with FolderSource(path, suffixes=[...]) or ignore=[...], or list the images in a table.",
            )
    return None


def _related_pairs(part: SourceSubset) -> Iterator[_Pair]:
    names = part.source.names
    labels = part.source.target_values
    places = np.linspace(0, len(part) - 1, _PROBED_PLACES).astype(int).tolist()
    # Images and their companions may alternate.
    probes = {part.source_index(row) for place in places for row in (max(place - 1, 0), place)}
    rows_of_label: dict[int, np.ndarray] = {}
    for probe in sorted(probes):
        folder = posixpath.dirname(names[probe])
        stem = _stem(names[probe])
        numbers = re.findall(r"\d+", stem)
        keys = [r"\D{1,40}".join(numbers)] if numbers else re.findall(r"[^\W_]+", stem)
        # The search covers the probe's class, and any class that its folder is named after, as cat_masks/ is.
        related = [label for label, class_name in enumerate(part.source.classes or ()) if class_name in folder]
        for label, key in itertools.product({*related, int(labels[probe])}, keys):
            if label not in rows_of_label:
                rows_of_label[label] = np.flatnonzero(labels == label)
            matches = names.search(rf"{key}(?!\d)", rows_of_label[label])
            for other in itertools.islice(matches, _MAX_MATCHES):
                first_numbers = re.findall(r"\d+", _stem(names[other]))[: len(numbers)]
                if other != probe and (first_numbers == numbers or _extends_name(names[other], names[probe])):
                    yield _Pair(probe, other)


def _stem(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def _naming(name: str, other: str) -> tuple[frozenset[str], bool]:
    """The words that only the other name has, and whether it has more folders. Many companions share these."""
    own_words = frozenset(words_of(other)) - frozenset(words_of(name))
    is_deeper = other.count("/") > name.count("/")
    return own_words, is_deeper


def _extends_name(other: str, name: str) -> bool:
    """Whether a file lies beside another, and has its name with another extension or with further words."""
    if posixpath.dirname(name) != posixpath.dirname(other) or _stem(name) not in _stem(other):
        return False
    added, count = re.subn(rf"(?<![^\W_]){re.escape(_stem(name))}(?![^\W_])", "", _stem(other), count=1)
    return count == 1 and (not added or any(map(str.isalpha, added)))


def _is_made_from_other(part: SourceSubset, pair: _Pair) -> bool:
    """Whether two files are one picture twice, or a picture and a map of it. A closer name needs less proof."""
    name = part.source.names[pair.image]
    other_name = part.source.names[pair.other]
    is_named_after = _extends_name(other_name, name)
    try:
        image = ImageSummary.of(part.source[pair.image][0])
        other = ImageSummary.of(part.source[pair.other][0])
    except (LoaderError, OSError):  # loading reports it, or needs the user's reader
        return is_named_after

    is_one_a_mask = (image.colours <= _FEW_COLOURS) != (other.colours <= _FEW_COLOURS)
    looks_alike = image.difference(other) < _SAME_PICTURE_LEVELS
    has_same_size = image.size == other.size
    if is_one_a_mask or (has_same_size and image.is_grey != other.is_grey):
        return True
    if not is_named_after:
        return looks_alike and not has_same_size
    if looks_alike or other.colours <= _FEW_COLOURS:
        return True
    if _stem(name) == _stem(other_name):
        return has_same_size
    return 2 * max(other.size) <= max(image.size)
