"""What one step of a recipe does, in terms that are the same for every library."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from lit_loaders.transforms.base import Size
from lit_loaders.transforms.normalization import Normalization


class Kind(enum.Enum):
    """The kinds of step that are told apart."""

    RESIZE = enum.auto()
    CENTRE_CROP = enum.auto()
    RANDOM_CROP = enum.auto()
    RANDOM_RESIZED_CROP = enum.auto()
    OWN_CROP = enum.auto()  # one of ours
    FLIP = enum.auto()  # a random horizontal one
    AUGMENTATION = enum.auto()  # any other random step that keeps the size, and the scale of the values
    COLOUR = enum.auto()  # makes every image grey, or RGB
    FIXED = enum.auto()  # any other change of colours that is made to every image
    CONVERSION = enum.auto()  # to a tensor, to floats, or to normalised floats
    UNKNOWN = enum.auto()


@dataclass(frozen=True)
class Meaning:
    """One step's kind and settings.

    Attributes:
        size: The size of its result, if that is the same for every image.
        hides_size: Whether it may give another size than it gets, though that is not known.
        arguments: Its settings, by their names in the crop that can take its place.
        obstacle: Why no crop can take its place, and what to change.
        to_tensor: Whether it makes a C x H x W tensor.
        to_floats: Whether it turns 8-bit values into floats from 0 to 1.
        normalization: The mean and std that it then applies.
    """

    kind: Kind
    size: Size | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    obstacle: str = ""
    hides_size: bool = False
    to_tensor: bool = False
    to_floats: bool = False
    normalization: Normalization | None = None


UNKNOWN, AUGMENTATION = Meaning(Kind.UNKNOWN), Meaning(Kind.AUGMENTATION)


def choice_among(members: list[Meaning]) -> Meaning:
    """The meaning of a step that applies some of its members at random."""
    changes_size = any(one.hides_size or one.size or one.kind is Kind.RESIZE for one in members)
    is_known = all(one.kind not in (Kind.UNKNOWN, Kind.CONVERSION) for one in members)
    return Meaning(Kind.AUGMENTATION if is_known else Kind.UNKNOWN, hides_size=changes_size)
