"""One image from a path, bytes or PIL to the tensor that a validation batch would hold for it."""

import dataclasses
import os
import threading
from collections.abc import Mapping
from typing import Any

import torch
from PIL import Image, JpegImagePlugin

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
from lit_loaders.sources.samples import SourceSubset
from lit_loaders.storage.archives import ArchiveStorage
from lit_loaders.storage.paths import as_location
from lit_loaders.transforms.resize import whole_pixels
from lit_loaders.transforms.steps import run_steps

# Opening sets Pillow's global limits for a moment, and a server calls this from many threads.
_OPENING = threading.Lock()


class Preprocessor:
    """The function behind `data.preprocess`. It holds no data, so a model can keep it and be pickled."""

    def __init__(self, preprocessing: Preprocessing, storage_options: Mapping[str, Any] | None) -> None:
        for part in preprocessing.parts:
            _check_not_opaque(part, preprocessing.pipeline.decode.channels)
        self._pipeline, self._storage_options = preprocessing.pipeline, storage_options
        self._pixel_format = preprocessing.pixel_format._replace(channels_last=False)
        self._own_transforms = list(preprocessing.choice.own_transforms[:1])
        self._is_torchvisions = any(part.files for part in preprocessing.parts)
        self._reads_as_stored = preprocessing.reads_as_stored

    def __call__(self, image: Any) -> Any:
        is_path = isinstance(image, str | os.PathLike)
        name = printable(os.fspath(image)) if is_path else "the image"
        contents = ArchiveStorage(self._storage_options).read(as_location(image)) if is_path else self._contents(image)
        try:
            value = self._transform(contents)
        except ImageError as error:
            raise SampleError(f"Could not load {name}: {error}.") from None
        transfer = DeviceTransfer(torch.device("cpu"), self._pixel_format, pin=False, may_use_cuda=False)
        return _only_sample(transfer.stage(collate_marked([value]))[0])

    def _contents(self, image: Any) -> Any:
        """The image itself, or its file where that gives the very pixels of the loader and the image may not."""
        if hasattr(image, "read"):
            return image.read()
        if not isinstance(image, Image.Image):
            return image
        # The decoder scales a large JPEG. Only one that Pillow has not read yet is sure to be the same as its file.
        is_unread = isinstance(image, JpegImagePlugin.JpegImageFile) and image.tile and not image.decoderconfig
        if is_unread and (file := getattr(image, "fp", None)) and not (image.tell() or self._pipeline.decode.reader):
            file.seek(0)
            return file.read()
        return image

    def _transform(self, image: Any) -> Any:
        pipeline = self._pipeline
        if self._is_torchvisions:
            is_encoded = isinstance(image, Buffer)
            image = as_torchvision_reads(bytes(image) if is_encoded else image, self._reads_as_stored)
        if self._own_transforms:
            pixels = whole_pixels(_open(image, dataclasses.replace(pipeline.decode, channels=3)), 3)
            image = run_steps([step for step in self._own_transforms if step is not None], pixels)
            if not is_image(image, True, pipeline.decode.channels):
                return image
        return pipeline.apply(_open(image, pipeline.decode), seed=0, epoch=0)


def _open(image: Any, decode: DecodeOptions) -> LazyImage:
    with _OPENING:
        lazy = open_image(image, decode)
    for notice in lazy.notices:
        notice.emit()
    return lazy


def _only_sample(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {key: _only_sample(member) for key, member in batch.items()}
    return list(map(_only_sample, batch)) if isinstance(batch, list | tuple) else batch[0]


def _check_not_opaque(part: SourceSubset, channels: int) -> None:
    if not part.reader_traits.is_opaque:
        return
    with preserved_globals():
        leaves_it_to_us = not part.own_transforms and map_images(part.source[0], lambda image: image, channels)[1]
    if not leaves_it_to_us:
        raise UsageError(
            f"{part.origin} transforms its images in its own __getitem__, so preprocess cannot do the same. Call that "
            "transform yourself, or let the Dataset return (encoded bytes, label) and pass it as eval_transform."
        )
