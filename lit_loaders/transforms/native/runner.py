"""Runs a transform's steps on one image, in the native kernel as far as it can."""

import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from lit_loaders.images.lazy import Array, LazyImage
from lit_loaders.kernel import operations
from lit_loaders.kernel.library import Kernel, kernel
from lit_loaders.transforms.deferred import DeferredImage, is_native
from lit_loaders.transforms.native.closing import Closing, closing_at, library_and_name, may_start_closing
from lit_loaders.transforms.native.functional import stand_ins
from lit_loaders.transforms.native.made_floats import make_tensor
from lit_loaders.transforms.native.twins import Twins
from lit_loaders.transforms.regions import Region, RegionSource
from lit_loaders.transforms.resize import whole_pixels
from lit_loaders.transforms.step_log import current_log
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
_MAX_KNOWN_STEPS = 1024


class _Step(NamedTuple):
    """The facts about a step that are needed for each image.

    Attributes:
        call: Calls the step on an image. It also holds the step, so that the step's id stays its own.
        name: The step's name in the log.
        is_from_library: Whether its class is from one of the known libraries.
        is_compose: Whether it is one of torchvision's Composes, whose members are run in its place.
        may_start_closing: Whether a Closing may begin with it.
    """

    call: Callable[[Any], Any]
    name: str
    is_from_library: bool
    is_compose: bool
    may_start_closing: bool

    @classmethod
    def of(cls, step: Any) -> "_Step":
        library, class_name = library_and_name(step)
        return cls(
            call=functools.partial(run_step, step) if is_albumentations(step) else step,
            name=step_name(step),
            is_from_library=library in _LIBRARIES,
            is_compose=(library, class_name) == ("torchvision", "Compose"),
            may_start_closing=may_start_closing(step),
        )


class StepRunner(threading.local):
    """Runs steps on images. Each thread has its own twins, and a copy or a pickle starts without any.

    Args:
        more_stand_ins: Pairs of a function and its stand-in, beyond those for the steps' libraries.
    """

    def __init__(self, more_stand_ins: Sequence[tuple[Any, Any]] = ()) -> None:
        self._more_stand_ins = more_stand_ins
        self._kernel: Kernel | None = None
        self._twins: Twins | None = None
        self._known_steps: dict[int, _Step] = {}
        self._expects_several_views = False

    def __reduce__(self) -> tuple[Any, ...]:
        return StepRunner, (self._more_stand_ins,)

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
        self._kernel = kernel()
        if not isinstance(image, LazyImage):
            return self._run_on_region(steps, Region.of(image), channels, marks, closing)
        if self._kernel is None:
            return self._run_on_region(steps, Region.of(whole_pixels(image, channels)), channels, marks, closing)

        source = RegionSource(image, channels, self._expects_several_views)
        try:
            result = self._run_on_region(steps, source.whole(), channels, marks, closing)
            source.release()
        finally:
            # The user's code may have caught the decoder's error, or raised another one in its place.
            if source.error is not None:
                raise source.error
        self._expects_several_views = source.renders > 1
        current_log().totals.count_image(source.was_needed_whole)
        return result

    def twin_of(self, function: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A function whose steps run in the kernel, for code that finds its images itself, as a Dataset does."""
        self._kernel = kernel()
        if self._kernel is None:
            return function
        twin: Callable[[Any], Any] = self._twins_of([function])[0]
        return twin

    def _run_on_region(
        self, steps: Sequence[Any], region: Region, channels: int, marks: bool, closing: Sequence[Any]
    ) -> Any:
        takes_pil = channels in operations.CHANNELS and not (steps and is_albumentations(steps[0]))
        if self._kernel and takes_pil and operations.fits(*region.size):
            value = DeferredImage.of_region(self._kernel, region, channels)
            steps = self._twins_of(steps)
        else:
            value = first_input(steps, region.pixels())

        result = self._run_steps(steps, value, defers_floats=marks and not closing)
        if closing and not is_8_bit_image(result):
            result = self._run_steps(closing, result)
        if marks:
            return mark_pixels(result)
        return map_members(result, _without_deferral)

    def _twins_of(self, steps: Sequence[Any]) -> list[Any]:
        if self._twins is None:
            self._twins = Twins([*stand_ins(), *self._compose_stand_ins(), *self._more_stand_ins])
        self._twins.refresh()
        return [self._twins.of(step) for step in steps]

    def _compose_stand_ins(self) -> list[tuple[Any, Any]]:
        """With these, the steps of a Compose within the user's code are run and logged like any others."""

        def call_v1(compose: transforms.Compose, img: Any) -> Any:
            return self._run_steps(compose.transforms, img)

        def call_v2(compose: v2.Compose, *inputs: Any) -> Any:
            if len(inputs) != 1:
                return v2.Compose.forward(compose, *inputs)
            return self._run_steps(compose.transforms, inputs[0])

        return [(transforms.Compose.__call__, call_v1), (v2.Compose.forward, call_v2)]

    def _run_steps(self, steps: Sequence[Any], value: Any, defers_floats: bool = False) -> Any:
        """Runs steps in order, as a Compose does. With `defers_floats`, the result may be PendingFloats."""
        log = current_log()
        remaining = list(steps)
        while remaining:
            step = self._known_steps.get(id(remaining[0])) or self._learn(remaining[0])
            if step.is_compose:
                remaining[:1] = remaining[0].transforms
                continue
            if type(value) is Image.Image and self._kernel:  # the steps after one of Pillow's are native again
                value = DeferredImage.sharing(self._kernel, value)

            closing = closing_at(remaining, value) if step.may_start_closing else None
            if closing is None:
                del remaining[0]
                value = log.run(log.record(step.name, step.is_from_library), step.call, value, is_native(value))
            else:
                self._log_as_done(remaining[: closing.length])
                del remaining[: closing.length]
                value = _close(closing, value, defers_floats and not remaining)
        return value

    def _learn(self, step: Any) -> _Step:
        if len(self._known_steps) == _MAX_KNOWN_STEPS:  # the user's code keeps making new steps
            self._known_steps = {}
        self._known_steps[id(step)] = _Step.of(step)
        return self._known_steps[id(step)]

    def _log_as_done(self, closing_steps: Sequence[Any]) -> None:
        for step in closing_steps:
            known = self._known_steps.get(id(step)) or self._learn(step)
            record = current_log().record(known.name, known.is_from_library)
            record.used_kernel = True
            record.left_kernel |= self._kernel is None


def _close(closing: Closing, image: Image.Image, defers_floats: bool) -> Any:
    pixels = image.pixels() if is_native(image) else np.atleast_3d(np.asarray(image))
    pending = closing.applied_to(pixels)
    if defers_floats:
        return pending
    return make_tensor(pending, closing.channels_last, closing.is_tv_image)


def _without_deferral(value: Any) -> Any:
    return value.as_plain_image() if isinstance(value, DeferredImage) else value
