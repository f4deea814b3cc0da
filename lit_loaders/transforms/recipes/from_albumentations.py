"""The adapter for Albumentations. Its crops keep OpenCV's filters, which give other pixels than Pillow's."""

import math
import re
from typing import Any

from lit_loaders.transforms.base import Size, as_size
from lit_loaders.transforms.normalization import as_floats
from lit_loaders.transforms.recipes.meaning import AUGMENTATION, UNKNOWN, Kind, Meaning, choice_among
from lit_loaders.transforms.resize import OPENCV_INTERPOLATIONS

# Most steps augment. These run user code, or change the scale of the values or their layout.
_UNKNOWN = ("Lambda", "Normalize", "ToFloat", "FromFloat", "ToRGB", "ToTensorV2", "ToTensor3D")
_CHANGES_SIZE = re.compile("Crop|Resize|Scale$|Pad|MaxSize")


def members(transform: Any) -> list[Any] | None:
    is_list = type(transform).__name__ in ("Compose", "Sequential") and transform.p == 1
    return list(transform.transforms) if is_list else None


def meaning(step: Any, before: list[Meaning]) -> Meaning:
    name = type(step).__name__
    match name if step.p == 1 else None:
        case "RandomResizedCrop":
            arguments = {"scale": tuple(step.scale), "ratio": tuple(step.ratio)}
            return _resizing(Kind.RANDOM_RESIZED_CROP, step, as_size("size", step.size), arguments)
        case "Resize":
            return _resizing(Kind.RESIZE, step, (step.height, step.width), {"resize": (step.height, step.width)})
        case "SmallestMaxSize" if (side := _only(step.max_size)) is not None:
            return _resizing(Kind.RESIZE, step, None, {"resize": side})
        case "CenterCrop":
            return Meaning(Kind.CENTRE_CROP, (step.height, step.width))
        case "RandomCrop":
            return Meaning(Kind.RANDOM_CROP, (step.height, step.width))
        case "PadIfNeeded" if step.min_height and step.min_width:
            return Meaning(Kind.RESIZE, _padded_size(step, before), obstacle="PadIfNeeded pads. Use WholeImage")
        case "LongestMaxSize":
            return Meaning(
                Kind.RESIZE,
                None,
                {"longest": _only(step.max_size)},
                "LongestMaxSize leaves the size open. Use WholeImage",
            )
        case "ToGray":
            return Meaning(Kind.COLOUR)
        case "InvertImg" | "Equalize" | "AutoContrast" | "CLAHE" | "ToSepia":
            return Meaning(Kind.FIXED)
        case "Normalize" if step.normalization == "standard":
            white = 1 if any(one.to_floats for one in before) else 255
            mean, std = (as_floats(values, step.max_pixel_value / white) for values in (step.mean, step.std))
            return Meaning(Kind.CONVERSION, to_floats=True, normalization=(mean, std))
        case "ToFloat" if step.max_value in (None, 255):
            return Meaning(Kind.CONVERSION, to_floats=True)
        case "ToTensorV2":
            return Meaning(Kind.CONVERSION, to_tensor=True)
    if name == "HorizontalFlip":
        return Meaning(Kind.FLIP, arguments={"flip": step.p})
    if inner := getattr(step, "transforms", None):
        return choice_among(
            [meaning(one, before) if type(one).__module__.startswith("albu") else UNKNOWN for one in inner]
        )
    if _CHANGES_SIZE.search(name):
        return Meaning(Kind.UNKNOWN, hides_size=True)
    return UNKNOWN if name in _UNKNOWN else AUGMENTATION


def _padded_size(step: Any, before: list[Meaning]) -> Size | None:
    last = next((one for one in reversed(before) if one.size or one.hides_size or one.kind is Kind.RESIZE), UNKNOWN)
    if last.size:
        return max(last.size[0], step.min_height), max(last.size[1], step.min_width)
    fits = (last.arguments.get("longest") or math.inf) <= min(step.min_height, step.min_width)
    return (step.min_height, step.min_width) if fits else None


def _only(sides: Any) -> int | None:
    if isinstance(sides, list | tuple):
        return int(sides[0]) if len(sides) == 1 else None
    return None if sides is None else int(sides)


def _resizing(kind: Kind, step: Any, size: Size | None, arguments: dict[str, Any]) -> Meaning:
    name = type(step).__name__
    if getattr(step, "area_for_downscale", None):
        return Meaning(kind, size, obstacle=f"{name} has area_for_downscale. Pass interpolation=cv2.INTER_AREA instead")
    if not 0 <= step.interpolation < len(OPENCV_INTERPOLATIONS):
        return Meaning(kind, size, obstacle=f"{name} has the interpolation {step.interpolation}. Use cv2.INTER_LINEAR")
    return Meaning(kind, size, arguments | {"interpolation": OPENCV_INTERPOLATIONS[step.interpolation]})
