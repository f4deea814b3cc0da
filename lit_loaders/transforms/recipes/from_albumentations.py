"""The adapter for Albumentations. Its crops keep OpenCV's filters, which give other pixels than Pillow's."""

from typing import Any

from lit_loaders.transforms.base import Size, as_size
from lit_loaders.transforms.normalization import as_floats
from lit_loaders.transforms.recipes.meaning import AUGMENTATION, UNKNOWN, Kind, Meaning
from lit_loaders.transforms.resize import OPENCV_INTERPOLATIONS

# Most steps augment. These run user code, change the size or the scale of values, or do the same every time.
_OTHERS = {"Lambda", "Normalize", "ToFloat", "FromFloat", "ToRGB", "NoOp", "Crop", "Pad", "PadIfNeeded", "Compose"}
_OTHERS |= {"Sequential", "LongestMaxSize", "SmallestMaxSize", "Resize", "CenterCrop", "ToTensorV2", "ToTensor3D"}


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
            return Meaning(Kind.RESIZE, (step.min_height, step.min_width), obstacle="PadIfNeeded pads. Use WholeImage")
        case "LongestMaxSize":
            return Meaning(Kind.RESIZE, obstacle="LongestMaxSize leaves the size open. Use WholeImage")
        case "ToGray":
            return Meaning(Kind.COLOUR)
        case "Normalize" if step.normalization == "standard":
            mean, std = (as_floats(values, step.max_pixel_value / 255) for values in (step.mean, step.std))
            return Meaning(Kind.CONVERSION, to_floats=True, normalization=(mean, std))
        case "ToFloat" if step.max_value in (None, 255):
            return Meaning(Kind.CONVERSION, to_floats=True)
        case "ToTensorV2":
            return Meaning(Kind.CONVERSION, to_tensor=True)
    if name == "HorizontalFlip":
        return Meaning(Kind.FLIP, arguments={"flip": step.p})
    return UNKNOWN if name in _OTHERS else AUGMENTATION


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
