"""Stand-ins for the functions of Pillow and torchvision that get around the methods of a DeferredImage.

A stand-in takes its original's arguments. For any image or argument that the kernel does not take, it calls the
original, which also raises the usual errors.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision import transforms
from torchvision.transforms import functional as v1_functional
from torchvision.transforms import v2

from lit_loaders.kernel import operations
from lit_loaders.kernel.operations import Kind
from lit_loaders.transforms.deferred import CHANNELS_OF_MODE, DeferredImage, EqualToBase, is_native
from lit_loaders.transforms.native.made_floats import make_tensor
from lit_loaders.transforms.native.twins import FunctionTwin
from lit_loaders.transforms.pending_floats import Conversion, PendingFloats


def _enhance(image: DeferredImage, kind: Kind, factor: Any) -> Image.Image | None:
    if not isinstance(factor, int | float):
        return None
    operation = operations.enhance(kind, factor)
    if operation is None:
        return None
    return image.followed_by(operation)


def _adjust_brightness(image: DeferredImage, brightness_factor: Any) -> Image.Image | None:
    return _enhance(image, Kind.BRIGHTNESS, brightness_factor)


def _adjust_contrast(image: DeferredImage, contrast_factor: Any) -> Image.Image | None:
    return _enhance(image, Kind.CONTRAST, contrast_factor)


def _adjust_saturation(image: DeferredImage, saturation_factor: Any) -> Image.Image | None:
    return _enhance(image, Kind.SATURATION, saturation_factor)


def _adjust_sharpness(image: DeferredImage, sharpness_factor: Any) -> Image.Image | None:
    return _enhance(image, Kind.SHARPNESS, sharpness_factor)


def _adjust_hue(image: DeferredImage, hue_factor: Any) -> Image.Image | None:
    if not isinstance(hue_factor, int | float) or not -0.5 <= hue_factor <= 0.5:
        return None
    return image.followed_by(operations.shift_hue(int(hue_factor * 255)))


def _to_grayscale(image: DeferredImage, num_output_channels: Any = 1) -> Image.Image | None:
    if num_output_channels == 1:
        return image.convert("L")
    if num_output_channels == 3:
        return image.convert("L").convert("RGB")
    return None


def _gaussian_blur(image: DeferredImage, kernel_size: Any, sigma: Any = None) -> Image.Image | None:
    sizes = [kernel_size] * 2 if isinstance(kernel_size, int) else kernel_size
    if not _is_pair_of(sizes, int):
        return None
    # The edges are reflected, so half of the filter must fit into the image.
    if not all(size % 2 == 1 and 0 < size < 2 * side for size, side in zip(sizes, image.size, strict=True)):
        return None
    if sigma is None:
        sigma = [size * 0.15 + 0.35 for size in sizes]
    sigmas = [sigma] * 2 if isinstance(sigma, int | float) else sigma
    if not _is_pair_of(sigmas, int | float) or not all(value > 0 for value in sigmas):
        return None
    operation = operations.gaussian_blur(sizes, sigmas)
    if operation is None:
        return None
    return image.followed_by(operation)


def _is_pair_of(values: Any, number_type: Any) -> bool:
    is_pair = isinstance(values, list | tuple) and len(values) == 2
    return is_pair and all(isinstance(value, number_type) for value in values)


def _to_tensor(image: DeferredImage) -> torch.Tensor | None:
    if torch.get_default_dtype() != torch.float32:
        return None
    conversion = Conversion.to_unit_range(CHANNELS_OF_MODE[image.mode], divides=True)
    return make_tensor(PendingFloats(image.pixels(), conversion))


def _exif_transpose(image: DeferredImage, *, in_place: bool = False) -> Image.Image | None:
    """The original decodes the whole image before it looks for an orientation."""
    if in_place or image.getexif():
        return None
    return image.copy()


def _stand_in(original: Callable[..., Any], native: Callable[..., Any]) -> FunctionTwin:
    """A function that tries `native`, which returns None to leave the call to `original`."""

    def call(*args: Any, **kwargs: Any) -> Any:
        result = None
        if args and is_native(args[0]):
            result = native(*args, **kwargs)
        if result is None:
            result = original(*args, **kwargs)
        return result

    return FunctionTwin(original, call)


def _enhancer(original: Any, kind: Kind) -> type:
    """A subclass of one of ImageEnhance's classes. It makes Pillow's `degenerate` image only if that is read."""

    class Enhancer(original, metaclass=EqualToBase):  # type: ignore[misc]
        """An enhancer that leaves its work to the kernel."""

        def __init__(self, image: Image.Image) -> None:
            self.image = image
            if not is_native(image):
                super().__init__(image)

        def __getattr__(self, name: str) -> Any:
            return getattr(original(vars(self)["image"]), name)

        def enhance(self, factor: float) -> Any:
            result = None
            if is_native(self.image) and "degenerate" not in vars(self):
                result = _enhance(self.image, kind, factor)
            if result is None:
                result = super().enhance(factor)
            return result

    return functools.update_wrapper(Enhancer, original, updated=())  # type: ignore[return-value]


_JITTER_FUNCTIONS = (
    _stand_in(v1_functional.adjust_brightness, _adjust_brightness),
    _stand_in(v1_functional.adjust_contrast, _adjust_contrast),
    _stand_in(v1_functional.adjust_saturation, _adjust_saturation),
    _stand_in(v1_functional.adjust_hue, _adjust_hue),
)


def _jitter_forward(jitter: transforms.ColorJitter, img: Any) -> Any:
    """v1's ColorJitter.forward. The original compares tensors to find the order, which takes as long as the kernel."""
    if not is_native(img):
        return transforms.ColorJitter.forward(jitter, img)
    order, *factors = jitter.get_params(jitter.brightness, jitter.contrast, jitter.saturation, jitter.hue)
    for number in torch.as_tensor(order).tolist():
        if factors[number] is not None:
            img = _JITTER_FUNCTIONS[number](img, factors[number])
    return img


def _cached_magnitudes(original: Callable[..., Any]) -> Callable[..., Any]:
    """The method with which a v1 policy builds its table of magnitudes for each image, from its arguments alone."""
    cached = functools.lru_cache(maxsize=16)(functools.partial(original, None))
    return lambda _policy, *args, **kwargs: dict(cached(*args, **kwargs))


def _call_kernel(transform: v2.Transform, functional: Any, value: Any, *args: Any, **kwargs: Any) -> Any:
    """The method through which v2's transforms call their functions. It would look a stand-in up, and not call it."""
    if isinstance(functional, FunctionTwin) and is_native(value):
        return functional(value, *args, **kwargs)
    return v2.Transform._call_kernel(transform, functional, value, *args, **kwargs)


_TORCHVISION_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "adjust_brightness": _adjust_brightness,
    "adjust_contrast": _adjust_contrast,
    "adjust_saturation": _adjust_saturation,
    "adjust_sharpness": _adjust_sharpness,
    "adjust_hue": _adjust_hue,
    "gaussian_blur": _gaussian_blur,
    "rgb_to_grayscale": _to_grayscale,
    "to_grayscale": _to_grayscale,
}
_ENHANCERS = {
    ImageEnhance.Brightness: Kind.BRIGHTNESS,
    ImageEnhance.Contrast: Kind.CONTRAST,
    ImageEnhance.Color: Kind.SATURATION,
    ImageEnhance.Sharpness: Kind.SHARPNESS,
}


@functools.cache
def stand_ins() -> Sequence[tuple[Any, Any]]:
    """Each library function or class, paired with its stand-in."""
    natives: dict[Any, Callable[..., Any]] = {
        v1_functional.to_tensor: _to_tensor,
        ImageOps.exif_transpose: _exif_transpose,
    }
    for module in (v1_functional, v2.functional):
        for name, native in _TORCHVISION_FUNCTIONS.items():
            natives[getattr(module, name)] = native
    pairs: list[tuple[Any, Any]] = [(original, _stand_in(original, native)) for original, native in natives.items()]
    pairs += [(original, _enhancer(original, kind)) for original, kind in _ENHANCERS.items()]
    for policy in (transforms.AutoAugment, transforms.RandAugment, transforms.TrivialAugmentWide):
        pairs.append((policy._augmentation_space, _cached_magnitudes(policy._augmentation_space)))
    pairs.append((transforms.ColorJitter.forward, _jitter_forward))
    pairs.append((v2.Transform._call_kernel, _call_kernel))
    return pairs
