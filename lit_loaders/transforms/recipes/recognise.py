"""Finds the crop, the size and the normalisation in a transform."""

import dataclasses
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torchvision import transforms

from lit_loaders._base.errors import UsageTypeError
from lit_loaders.transforms.base import Crop, Size, as_size
from lit_loaders.transforms.crops import EvalCrop, KeepRatioCrop, ResizeRandomCrop, TrainCrop
from lit_loaders.transforms.normalization import Normalization
from lit_loaders.transforms.recipes import from_albumentations, from_timm, from_torchvision
from lit_loaders.transforms.recipes.meaning import UNKNOWN, Kind, Meaning

_ADAPTERS: dict[str, Any] = {"torchvision": from_torchvision, "timm": from_timm, "albumentations": from_albumentations}
_RANDOM_CROPS = (Kind.RANDOM_CROP, Kind.RANDOM_RESIZED_CROP)
_CROPS = (*_RANDOM_CROPS, Kind.CENTRE_CROP, Kind.OWN_CROP)
_COLOURS = (Kind.COLOUR, Kind.FIXED)
_FUSABLE = "Start with a crop of lit_loaders, RandomResizedCrop, or Resize and then CenterCrop or RandomCrop"


class _Step(NamedTuple):
    """One callable of a recipe, and what it does."""

    run: Any
    meaning: Meaning

    @property
    def kind(self) -> Kind:
        return self.meaning.kind

    @property
    def is_random(self) -> bool:
        is_random_crop = self.kind in _RANDOM_CROPS or (self.kind is Kind.OWN_CROP and self.run.is_random)
        return is_random_crop or self.kind in (Kind.FLIP, Kind.AUGMENTATION)

    @property
    def sets_size(self) -> bool:
        return self.kind in (*_CROPS, Kind.RESIZE) or self.meaning.hides_size


@dataclass(frozen=True)
class Recipe:
    """A transform, taken apart. It is the `crop`, then the `steps`, and then the `closing` ones.

    Attributes:
        crop: The fused crop, if there is one.
        steps: The callables that workers run.
        closing: The steps that only turn pixels into normalised floats. Delivery can do that in their place.
        why_not_fused: Where there is no crop, the reason and what to change.
        size: The size of the result, if it can be seen.
        keeps_crop_size: Whether the result is seen to have the size of the crop.
        makes_floats: Whether a step is seen to make floats. If not, one that is unknown still may.
        normalization: The mean and std of those floats, if they can be seen.
        is_random: Whether a step is seen to be random.
        is_known: Whether the meaning of every step is known.
        cuts: Whether a step cuts a part out of the image.
        colour_steps: The steps that change the colours of every image in the same way.
        fixed_steps: All steps that are not random.
        fixed_crop: A step that cuts from the centre what the recipe cuts at random at one scale, if it does.
        has_contiguous_floats: Whether the first release left the closing steps to the workers, and so delivered
            contiguous images. Programs that call `.view` rely on that.
    """

    crop: Crop | None
    steps: list[Any]
    closing: list[Any]
    why_not_fused: str
    size: Size | None
    keeps_crop_size: bool
    makes_floats: bool
    normalization: Normalization | None
    is_random: bool
    is_known: bool
    cuts: bool
    colour_steps: list[Any]
    fixed_steps: list[Any]
    fixed_crop: Any
    has_contiguous_floats: bool

    @property
    def is_seen(self) -> bool:
        """Whether the size of the result can be seen, and the statistics of any floats that it is seen to make."""
        return bool((self.size or self.keeps_crop_size) and (self.normalization or not self.makes_floats))


def recognise(transform: Any) -> Recipe:
    """Takes apart a crop, a callable on PIL images, a list of these, or False for none."""
    given = [] if transform is False else list(transform) if isinstance(transform, list | tuple) else [transform]
    steps = _read(flatten(given))
    kinds = [step.kind for step in steps]
    crop, rest, why_not_fused = _leading_crop(steps)
    closing = _closing(rest) if crop else []
    fixed = [step for step in steps if not step.is_random]
    sizing = [step for step in steps if step.sets_size]
    is_pil_compose = bool(closing) and kinds[0] in (Kind.RESIZE, Kind.RANDOM_RESIZED_CROP) and _is_compose(given)
    return Recipe(
        crop,
        [step.run for step in rest[: len(rest) - len(closing)]] if crop else [one for one in given if one is not None],
        [step.run for step in closing],
        why_not_fused,
        size=sizing[-1].meaning.size if sizing else None,
        keeps_crop_size=crop is not None and not any(step.sets_size for step in rest),
        makes_floats=any(step.meaning.to_floats for step in steps),
        normalization=_normalization(steps),
        is_random=len(fixed) < len(steps),
        is_known=Kind.UNKNOWN not in kinds,
        cuts=any(kind in _CROPS for kind in kinds),
        colour_steps=[step.run for step in steps if step.kind in _COLOURS],
        fixed_steps=[step.run for step in fixed],
        fixed_crop=_fixed_crop(crop, sizing),
        has_contiguous_floats=bool(closing) and (not is_pil_compose or isinstance(crop, ResizeRandomCrop)),
    )


def _fixed_crop(crop: Crop | None, sizing: list[_Step]) -> Any:
    if isinstance(crop, ResizeRandomCrop):
        return EvalCrop(size=crop.size, resize=crop.resize, interpolation=crop.interpolation)
    if isinstance(crop, EvalCrop):
        return crop
    only_cuts = sizing and all(step.kind in (Kind.RANDOM_CROP, Kind.CENTRE_CROP) for step in sizing)
    return transforms.CenterCrop(sizing[-1].meaning.size) if only_cuts else None


def _is_compose(transform: Any) -> bool:
    """Whether a transform is a list or Compose of torchvision's own steps."""
    name = type(transform).__name__
    if name in ("list", "tuple", "Compose"):
        return all(map(_is_compose, getattr(transform, "transforms", transform)))
    return _library(transform) == "torchvision" and name not in ("Lambda", "ImageClassification", "ToPureTensor")


def _library(step: Any) -> str:
    return type(step).__module__.partition(".")[0]


def _passes_on(self: Any, image: Any) -> Any:
    return self.transform(image)


def _members(transform: Any) -> list[Any] | None:
    """The steps of a list, of a Compose, or of an object that does nothing but call one of its attributes."""
    if isinstance(transform, list | tuple) or type(transform) is torch.nn.Sequential:
        return list(transform)
    if adapter := _ADAPTERS.get(_library(transform)):
        found: list[Any] | None = adapter.members(transform)
        return found
    method = getattr(type(transform), "forward" if isinstance(transform, torch.nn.Module) else "__call__", None)
    code = getattr(method, "__code__", None)
    if code is not None and code.co_code == _passes_on.__code__.co_code:
        inner = getattr(transform, code.co_names[0])
        return [inner] if _library(inner) in ("torchvision", "torch", "lit_loaders") else None
    return None


def flatten(transform: Any) -> list[Any]:
    """The steps of a transform, out of any lists and Composes."""
    if isinstance(transform, Crop):
        return [dataclasses.replace(transform, then=None), *flatten(transform.later_steps)]
    if (members := _members(transform)) is not None:
        return [step for member in members for step in flatten(member)]
    return [] if transform is None else [transform]


def _read(callables: list[Any]) -> list[_Step]:
    steps: list[_Step] = []
    for place, run in enumerate(callables):
        if not callable(run) or (place and isinstance(run, Crop) and run.size is None):
            raise UsageTypeError(
                f"A transform must be a crop (first, unless it has a size), a callable on PIL images or False, not "
                f"{run!r}."
                + (" For several crops of one image, use Views(crop, crop)." if isinstance(run, Crop) else "")
            )
        if isinstance(run, Crop):
            meaning = Meaning(Kind.OWN_CROP, None if run.size is None else as_size("size", run.size))
        elif adapter := _ADAPTERS.get(_library(run)):
            meaning = adapter.meaning(run, [step.meaning for step in steps])
        else:
            meaning = UNKNOWN
        if meaning.kind in _COLOURS and any(step.meaning.to_floats for step in steps):
            meaning = UNKNOWN  # on 8-bit pixels, it would do something else
        steps.append(_Step(run, meaning))
    return steps


def _leading_crop(steps: list[_Step]) -> tuple[Crop | None, list[_Step], str]:
    """The crop that the steps start with and the other steps, or else why there is none."""
    if steps and steps[0].kind is Kind.OWN_CROP:
        return steps[0].run, steps[1:], ""
    # Conversions give the same before a crop as after it, apart from rounding.
    movable = (Kind.CONVERSION, Kind.COLOUR)
    start = next((place for place, step in enumerate(steps) if step.kind not in movable), len(steps))
    conversions, rest = steps[:start], steps[start:]
    for place in (0, 1):  # a random crop treats left and right alike, so a flip before it may as well follow it
        if [step.kind for step in rest[place : place + 2]] in ([Kind.FLIP, kind] for kind in _RANDOM_CROPS):
            rest[place], rest[place + 1] = rest[place + 1], rest[place]
    if not rest:
        return None, steps, "there is no crop, so each image is decoded whole"
    crop, used = _crop_of([step.meaning for step in rest])
    if crop is None:
        return None, steps, _why_not_fused(rest)
    if any(step.meaning.to_floats for step in conversions) and crop.interpolation != "bilinear":
        return None, steps, "it resizes floats, which bicubic takes beyond black and white. Convert after the crop"
    return crop, conversions + rest[used:], ""


def _crop_of(meanings: list[Meaning]) -> tuple[TrainCrop | EvalCrop | None, int]:
    """The crop that does the work of the first steps, and their number."""
    first, second, third = [*meanings, UNKNOWN, UNKNOWN][:3]
    arguments = dict(first.arguments)
    if first.obstacle or first.kind not in (Kind.RESIZE, Kind.RANDOM_RESIZED_CROP):
        return None, 0
    if first.kind is Kind.RANDOM_RESIZED_CROP:
        flips = second.kind is Kind.FLIP
        return TrainCrop(size=first.size, flip=second.arguments["flip"] if flips else 0, **arguments), 1 + flips
    cover = arguments.pop("cover", None)
    least = cover or as_size("size", arguments["resize"])
    # A larger crop pads, or fails.
    if second.size and not second.obstacle and second.size[0] <= least[0] and second.size[1] <= least[1]:
        if second.kind is Kind.CENTRE_CROP:
            kind, arguments = (KeepRatioCrop, arguments | {"resize": cover}) if cover else (EvalCrop, arguments)
            return kind(size=second.size, **arguments), 2
        if second.kind is Kind.RANDOM_CROP and not cover:
            flips = third.kind is Kind.FLIP
            crop = ResizeRandomCrop(size=second.size, flip=third.arguments["flip"] if flips else 0, **arguments)
            return crop, 2 + flips
    return (EvalCrop(size=first.size, **arguments), 1) if first.size else (None, 0)


def _why_not_fused(steps: list[_Step]) -> str:
    first, *others = steps
    name = getattr(first.run, "__name__", type(first.run).__name__)
    if first.meaning.obstacle or (first.kind is Kind.RESIZE and others and others[0].meaning.obstacle):
        return first.meaning.obstacle or others[0].meaning.obstacle
    if first.kind is Kind.RESIZE:
        if others and others[0].kind is Kind.RANDOM_RESIZED_CROP:
            return f"{name} comes before RandomResizedCrop, which resizes by itself. Leave {name} out"
        return f"{name} keeps the aspect, and no crop that fits follows it. Put CenterCrop or RandomCrop next"
    if later := next((step for step in others if step.kind in (Kind.RESIZE, *_CROPS)), None):
        return f"{name} comes before {type(later.run).__name__}, and needs the whole image. Move it after the crop"
    if first.kind is Kind.UNKNOWN:
        attributes = getattr(first.run, "__dict__", {})
        held = [key for key, value in attributes.items() if callable(value) and _library(value) in _ADAPTERS]
        advice = f"Pass its .{held[0]} itself" if held else f"Pass TrainCrop(then={name}), or EvalCrop(then={name})"
        return f"what {name} does cannot be seen. {advice}"
    return f"{name} works on the whole image. {_FUSABLE}"


def _closing(steps: list[_Step]) -> list[_Step]:
    """The last steps, if they do nothing but turn 8-bit pixels into a float tensor."""
    end = next((place + 1 for place in reversed(range(len(steps))) if steps[place].kind is not Kind.CONVERSION), 0)
    closing = steps[end:]
    still_8_bits = not any(step.meaning.to_floats for step in steps[:end])
    return closing if still_8_bits and _normalization(closing) and any(step.meaning.to_tensor for step in steps) else []


def _normalization(steps: list[_Step]) -> Normalization | None:
    """The mean and std of the floats that the steps make, unless anything unknown is done to those."""
    start = next((place for place, step in enumerate(steps) if step.meaning.to_floats), len(steps))
    found = [step.meaning.normalization for step in steps[start:] if step.meaning.normalization]
    if start == len(steps) or len(found) > 1 or any(step.kind is Kind.UNKNOWN for step in steps[start:]):
        return None
    return found[0] if found else ((0.0,), (1.0,))
