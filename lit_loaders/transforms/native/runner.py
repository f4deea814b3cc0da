"""Runs a transform's steps on one image, in the native kernel as far as it can."""

import functools
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from lit_loaders.images.lazy import Array, LazyImage
from lit_loaders.kernel import operations
from lit_loaders.kernel.library import kernel
from lit_loaders.transforms.deferred import CHANNELS_OF_MODE, DeferredImage, is_native
from lit_loaders.transforms.native.closing import Closing, closing_at, library_and_name
from lit_loaders.transforms.native.functional import stand_ins
from lit_loaders.transforms.native.made_floats import make_tensor
from lit_loaders.transforms.native.twins import Twins
from lit_loaders.transforms.regions import Region, RegionSource
from lit_loaders.transforms.resize import whole_pixels
from lit_loaders.transforms.step_log import StepRecord, current_log
from lit_loaders.transforms.steps import (
    first_input,
    is_8_bit_image,
    is_albumentations,
    map_members,
    mark_pixels,
    run_step,
    step_name,
)

_LIBRARIES = ("torchvision", "timm", "lightly", "albumentations")


class StepRunner(threading.local):
    """Runs steps on images. Each thread has its own twins, and a copy or a pickle starts without any."""

    def __init__(self) -> None:
        composes = [(transforms.Compose.__call__, _call_compose), (v2.Compose.forward, _call_v2_compose)]
        self._twins = Twins([*stand_ins(), *composes])
        self._expects_several_views = False

    def __reduce__(self) -> tuple[Any, ...]:
        return StepRunner, ()

    def run(
        self, steps: Sequence[Any], image: LazyImage | Array, channels: int, marks: bool, closing: Sequence[Any] = ()
    ) -> Any:
        """Returns the result of the steps on an image, or on H x W x C pixels that nobody else changes.

        Args:
            steps: The steps.
            image: The image. It is decoded only as far as the steps need.
            channels: The number of channels to decode.
            marks: Whether the result is for the loader's own collate, which takes Pixels and PendingFloats.
            closing: Further steps, which run only if `steps` return something other than an 8-bit image.
        """
        if not isinstance(image, LazyImage):
            return self._run(steps, Region.of(image), channels, marks, closing)
        if kernel() is None:
            return self._run(steps, Region.of(whole_pixels(image, channels)), channels, marks, closing)

        source = RegionSource(image, channels, self._expects_several_views)
        try:
            result = self._run(steps, source.whole(), channels, marks, closing)
            source.release()
        finally:
            # The user's code may have caught the decoder's error, or raised another one in its place.
            if source.error is not None:
                raise source.error
        self._expects_several_views = source.renders > 1
        totals = current_log().totals
        if source.was_needed_whole:
            totals.whole_images += 1
        else:
            totals.fused_images += 1
        return result

    def _run(self, steps: Sequence[Any], region: Region, channels: int, marks: bool, closing: Sequence[Any]) -> Any:
        native_kernel = kernel()
        takes_pil = channels in operations.CHANNELS and not (steps and is_albumentations(steps[0]))
        if native_kernel and takes_pil:
            value = DeferredImage.of_region(native_kernel, region, channels)
            self._twins.refresh()
            steps = [self._twins.of(step) for step in steps]
        else:
            value = first_input(steps, region.pixels())

        result = _run_steps(steps, value, defers_floats=marks and not closing)
        if closing and not is_8_bit_image(result):
            result = _run_steps(closing, result, defers_floats=False)
        if marks:
            return mark_pixels(result)
        return map_members(result, _without_deferral)


def _without_deferral(value: Any) -> Any:
    return value.as_plain_image() if isinstance(value, DeferredImage) else value


def _call_compose(compose: transforms.Compose, img: Any) -> Any:
    return _run_steps(compose.transforms, img, defers_floats=False)


def _call_v2_compose(compose: v2.Compose, *inputs: Any) -> Any:
    if len(inputs) != 1:
        return v2.Compose.forward(compose, *inputs)
    return _run_steps(compose.transforms, inputs[0], defers_floats=False)


def _run_steps(steps: Sequence[Any], value: Any, defers_floats: bool) -> Any:
    """Runs steps in order, as a Compose does. With `defers_floats`, the result may be PendingFloats."""
    steps = list(steps)
    if defers_floats and steps and library_and_name(steps[-1]) == ("torchvision", "Compose"):
        return _run_steps([*steps[:-1], *steps[-1].transforms], value, defers_floats)

    log = current_log()
    position = 0
    while position < len(steps):
        value = _as_deferred(value)
        closing = None
        if isinstance(value, Image.Image) and value.mode in CHANNELS_OF_MODE:
            closing = closing_at(steps, position, CHANNELS_OF_MODE[value.mode])
        if closing is None:
            step = steps[position]
            position += 1
            value = log.run(_record_of(step), functools.partial(run_step, step), value, is_native(value))
        else:
            closing_steps = steps[position : position + closing.length]
            position += closing.length
            value = _close(closing, closing_steps, value, defers_floats and position == len(steps))
    return value


def _as_deferred(value: Any) -> Any:
    """Turns a plain PIL image into a DeferredImage, so that the steps after a step of Pillow's are native again."""
    if type(value) is not Image.Image:
        return value
    native_kernel = kernel()
    if native_kernel is None:
        return value
    return DeferredImage.sharing(native_kernel, value)


def _close(closing: Closing, steps: Sequence[Any], image: Image.Image, defers_floats: bool) -> Any:
    for step in steps:
        record = _record_of(step)
        record.used_kernel = True
        record.left_kernel |= kernel() is None
    pixels = image.pixels() if is_native(image) else np.atleast_3d(np.asarray(image))
    pending = closing.applied_to(pixels)
    if defers_floats:
        return pending
    return make_tensor(pending, closing.channels_last, closing.is_tv_image)


def _record_of(step: Any) -> StepRecord:
    library, _ = library_and_name(step)
    return current_log().record(step_name(step), is_library_step=library in _LIBRARIES)
