"""Describes one step of a transform, in terms that are the same for every library."""

import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lit_loaders.transforms.base import Size
from lit_loaders.transforms.normalization import Normalization


class StepKind(enum.Enum):
    """The kinds of step that recognition distinguishes."""

    RESIZE = enum.auto()
    CENTRE_CROP = enum.auto()
    RANDOM_CROP = enum.auto()
    RANDOM_RESIZED_CROP = enum.auto()
    FUSED_CROP = enum.auto()  # a Crop of this package
    FLIP = enum.auto()  # a random horizontal flip
    AUGMENTATION = enum.auto()  # any other random step that keeps the size, and the scale of the values
    COLOUR_MODE = enum.auto()  # makes every image grey, or RGB
    FIXED_COLOUR_CHANGE = enum.auto()  # any other change of colours that is made to every image
    CONVERSION = enum.auto()  # to a tensor, to floats, or to normalised floats
    UNKNOWN = enum.auto()


RANDOM_CROP_KINDS = (StepKind.RANDOM_CROP, StepKind.RANDOM_RESIZED_CROP)
CROP_KINDS = (*RANDOM_CROP_KINDS, StepKind.CENTRE_CROP, StepKind.FUSED_CROP)
COLOUR_KINDS = (StepKind.COLOUR_MODE, StepKind.FIXED_COLOUR_CHANGE)


@dataclass(frozen=True)
class Meaning:
    """One step's kind and settings.

    Attributes:
        kind: The kind of the step.
        size: Its output size, if that is the same for every image.
        arguments: Its settings, as keyword arguments of the Crop that can replace it.
        obstacle: Why no Crop can replace it, and how the user can change that.
        hides_size: Whether it may change the size of an image in an unknown way.
        to_tensor: Whether it makes a C x H x W tensor.
        to_floats: Whether it turns 8-bit values into floats from 0 to 1.
        normalization: The mean and std that it applies to floats.
        min_size: For a resize that keeps the aspect ratio, the (height, width) that its output just covers.
        longest_side: For a resize that keeps the aspect ratio, the longer side of its output.
    """

    kind: StepKind
    size: Size | None = None
    arguments: Mapping[str, Any] = field(default_factory=dict)
    obstacle: str = ""
    hides_size: bool = False
    to_tensor: bool = False
    to_floats: bool = False
    normalization: Normalization | None = None
    min_size: Size | None = None
    longest_side: int | None = None

    @property
    def may_change_size(self) -> bool:
        return self.size is not None or self.hides_size or self.kind is StepKind.RESIZE


UNKNOWN = Meaning(StepKind.UNKNOWN)
AUGMENTATION = Meaning(StepKind.AUGMENTATION)


def any_makes_floats(meanings: Iterable[Meaning]) -> bool:
    return any(meaning.to_floats for meaning in meanings)


def any_makes_tensor(meanings: Iterable[Meaning]) -> bool:
    return any(meaning.to_tensor for meaning in meanings)


def choice_among(members: list[Meaning]) -> Meaning:
    """The Meaning of a container that applies some of its members at random."""
    hides_size = any(member.may_change_size for member in members)
    # After a conversion that happens only sometimes, the type of the values is unknown.
    if any(member.kind in (StepKind.UNKNOWN, StepKind.CONVERSION) for member in members):
        return Meaning(StepKind.UNKNOWN, hides_size=hides_size)
    return Meaning(StepKind.AUGMENTATION, hides_size=hides_size)
