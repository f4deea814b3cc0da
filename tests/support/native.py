"""Deferred images, and ways to see which work reaches the kernel."""

import contextlib
from unittest import mock

import numpy as np

from lit_loaders import DecodeOptions
from lit_loaders.images.opening import open_image
from lit_loaders.kernel.library import kernel
from lit_loaders.kernel.renderer import Jpeg, Renderer
from lit_loaders.transforms.deferred import DeferredImage
from lit_loaders.transforms.native.runner import StepRunner
from lit_loaders.transforms.regions import RegionSource


def deferred(image, channels=3):
    """The DeferredImage of encoded bytes, a PIL image or pixels."""
    source = RegionSource(open_image(image, DecodeOptions(channels=channels)), channels)
    return DeferredImage.of_region(kernel(), source.whole(), channels)


def run_natively(transform, image, channels=3):
    """The result of a transform as a worker runs it, on encoded bytes, a PIL image or pixels."""
    return StepRunner().run([transform], open_image(image, DecodeOptions(channels=channels)), channels, marks=False)


def differences(first, second):
    """The absolute difference of each value of two images, which must have one shape."""
    first = np.asarray(first)
    second = np.asarray(second)
    assert first.shape == second.shape
    return np.maximum(first, second) - np.minimum(first, second)


def without_pillow():
    """A context in which it is an error to hand a DeferredImage's pixels to Pillow or to numpy."""
    error = AssertionError("The pixels left the kernel.")
    return mock.patch.multiple(
        DeferredImage, _compute=mock.Mock(side_effect=error), tobytes=mock.Mock(side_effect=error)
    )


@contextlib.contextmanager
def recorded_decodes():
    """Gives a list of the plans with which the kernel decodes a JPEG in this process."""
    plans = []
    add = Renderer.add

    def record(renderer, source, plan, out):
        if isinstance(source, Jpeg):
            plans.append(plan)
        add(renderer, source, plan, out)

    with mock.patch.object(Renderer, "add", record):
        yield plans
