"""The function behind `data.preprocess`, which turns one image into the tensor that a validation batch would hold."""

import dataclasses
import os
import threading
from collections.abc import Mapping
from typing import Any

import torch
from PIL import Image, JpegImagePlugin

from lit_loaders import _compat
from lit_loaders._base.errors import ImageError, SampleError, UsageError
from lit_loaders._base.options import DecodeOptions
from lit_loaders._base.seeding import preserved_globals
from lit_loaders._base.text import printable
from lit_loaders.engine.preprocessing import Preprocessing
from lit_loaders.images.items import is_image, map_images
from lit_loaders.images.lazy import Buffer, LazyImage
from lit_loaders.images.opening import open_image
from lit_loaders.loading.collate import collate_marked
from lit_loaders.loading.device import DeviceTransfer
from lit_loaders.sources.dataset_files import as_torchvision_reads
from lit_loaders.sources.subset import SourceSubset
from lit_loaders.storage.archives import ArchiveStorage
from lit_loaders.storage.paths import as_location
from lit_loaders.transforms.native.runner import StepRunner

# Opening an image sets Pillow's global limits for a moment, and a server calls this from many threads.
_OPENING = threading.Lock()


class Preprocessor:
    """The evaluation transform as a function of one image. It holds no data, so a model can keep it and be pickled."""

    def __init__(self, preprocessing: Preprocessing, storage_options: Mapping[str, Any] | None) -> None:
        for part in preprocessing.parts:
            _check_can_repeat(part, preprocessing.pipeline.decode.channels)
        self._pipeline = preprocessing.pipeline
        self._storage_options = storage_options
        self._output = dataclasses.replace(preprocessing.output, channels_last=False)
        self._dataset_transforms = list(preprocessing.selected.dataset_transforms[:1])
        self._reads_as_torchvision = any(part.files for part in preprocessing.parts)
        self._ignores_exif = preprocessing.ignores_exif
        self._dataset_runner = StepRunner()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_dataset_runner"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(_compat.upgrade_preprocessor_state(state))
        self._dataset_runner = StepRunner()

    def __call__(self, image: Any) -> Any:
        if isinstance(image, str | os.PathLike):
            name = printable(os.fspath(image))
            image = ArchiveStorage(self._storage_options).read(as_location(image))
        else:
            name = "the image"
            image = self._as_bytes_if_possible(image)
        try:
            sample = self._transform(image)
        except ImageError as error:
            raise SampleError(f"Could not load {name}: {error}.") from None
        transfer = DeviceTransfer(torch.device("cpu"), self._output, pin=False, may_use_cuda=False)
        return _first_sample(transfer.stage(collate_marked([sample])).batch)

    def _as_bytes_if_possible(self, image: Any) -> Any:
        """The bytes of an open file, or of a JPEG that Pillow has opened and not decoded. Anything else is unchanged.

        Our decoder scales a large JPEG, so only its bytes give exactly the loader's pixels.
        """
        if hasattr(image, "read"):
            return image.read()
        file = getattr(image, "fp", None)
        if file and _is_undecoded_jpeg(image) and not self._pipeline.decode.reader:
            file.seek(0)
            return file.read()
        return image

    def _transform(self, image: Any) -> Any:
        pipeline = self._pipeline
        if self._reads_as_torchvision:
            if isinstance(image, Buffer):
                image = bytes(image)
            image = as_torchvision_reads(image, self._ignores_exif)
        if self._dataset_transforms:
            as_rgb = dataclasses.replace(pipeline.decode, channels=3)
            steps = [step for step in self._dataset_transforms if step is not None]
            image = self._dataset_runner.run(steps, _open(image, as_rgb), channels=3, marks=False)
            if not is_image(image, True, pipeline.decode.channels):  # the Dataset's transform has made floats
                return image
        return pipeline.apply(_open(image, pipeline.decode), seed=0, epoch=0)


def _is_undecoded_jpeg(image: Image.Image) -> bool:
    """Whether a PIL image is still sure to equal its file: not loaded, not drafted, and at its first frame."""
    if not isinstance(image, JpegImagePlugin.JpegImageFile):
        return False
    return bool(image.tile) and not image.decoderconfig and image.tell() == 0


def _open(image: Any, decode: DecodeOptions) -> LazyImage:
    with _OPENING:
        lazy = open_image(image, decode)
    for notice in lazy.notices:
        notice.emit()
    return lazy


def _first_sample(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _first_sample(member) for key, member in batch.items()}
    if isinstance(batch, list | tuple):
        return [_first_sample(member) for member in batch]
    return batch[0]


def _check_can_repeat(part: SourceSubset, channels: int) -> None:
    """Raises for a Dataset that transforms its images in `__getitem__`, where no single image can be passed in."""
    if not part.reader_traits.is_opaque:
        return
    if not part.dataset_transforms:
        with preserved_globals():
            _, returns_raw_image = map_images(part.source[0], lambda image: image, channels)
        if returns_raw_image:
            return
    raise UsageError(
        f"{part.origin} transforms its images in its own __getitem__, so preprocess cannot do the same. Call that "
        "transform yourself, or let the Dataset return (encoded bytes, label) and pass it as eval_transform."
    )
