"""A stand-in for `PIL.Image.open`, with which a Dataset's own code has its JPEGs decoded by the kernel."""

import io
import sys
from typing import Any

from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from lit_loaders._base.errors import ImageError
from lit_loaders._base.options import DecodeOptions
from lit_loaders.images.opening import open_image
from lit_loaders.kernel import operations
from lit_loaders.kernel.library import kernel
from lit_loaders.transforms.deferred import CHANNELS_OF_MODE, DeferredImage
from lit_loaders.transforms.regions import RegionSource

# Pillow ignores the EXIF orientation, and has checked the size against its own limit.
_AS_PILLOW = {
    mode: DecodeOptions(channels=channels, exif_orientation=False, max_pixels=sys.maxsize)
    for mode, channels in CHANNELS_OF_MODE.items()
}


class JpegOpener:
    """Opens images for one Dataset, and keeps the JPEGs that the kernel is decoding until their sample is finished."""

    def __init__(self) -> None:
        self.sources: list[RegionSource] = []
        self._expects_several_views = False

    def open(self, *args: Any, **kwargs: Any) -> Image.Image:
        image = Image.open(*args, **kwargs)
        if type(image) is JpegImageFile and image.mode in CHANNELS_OF_MODE:
            image.__class__ = _OpenedJpeg
            vars(image)["_opener"] = self
        return image

    def deferred(self, data: bytes, mode: str, size: tuple[int, int]) -> DeferredImage | None:
        """The image of a JPEG in a mode, or None if that is left to Pillow. `size` is the one that Pillow has read."""
        native_kernel = kernel()
        try:
            image = open_image(data, _AS_PILLOW[mode])
        except ImageError:
            return None
        if native_kernel is None or (image.width, image.height) != size or not operations.fits(*size):
            return None
        source = RegionSource(image, CHANNELS_OF_MODE[mode], self._expects_several_views)
        self.sources.append(source)
        return DeferredImage.of_region(native_kernel, source.whole(), source.channels)

    def finish_sample(self) -> ImageError | None:
        """Decodes the images that the sample still holds. Returns any error of the decoder's, even a caught one."""
        sources = self.sources
        self.sources = []
        for source in sources:
            try:
                source.release()
            except ImageError as error:
                return error
            if isinstance(source.error, ImageError):
                return source.error
            self._expects_several_views = source.renders > 1
        return None


class _OpenedJpeg(JpegImageFile):
    """Pillow's own image of a JPEG file. Until Pillow has loaded it, the usual first calls give a DeferredImage."""

    _opener: JpegOpener
    _is_read = False

    def convert(self, mode: str | None = None, *args: Any, **kwargs: Any) -> Image.Image:
        if mode == "RGB" and not args and not kwargs:
            return self._deferred("RGB") or super().convert(mode)
        return super().convert(mode, *args, **kwargs)

    def crop(self, box: Any = None) -> Image.Image:
        deferred = self._deferred(self.mode)
        if deferred is None:
            return super().crop(box)
        return deferred.crop(box)

    def resize(self, *args: Any, **kwargs: Any) -> Image.Image:
        deferred = self._deferred(self.mode)
        if deferred is None:
            return super().resize(*args, **kwargs)
        return deferred.resize(*args, **kwargs)

    def draft(self, *args: Any, **kwargs: Any) -> Any:
        if self._is_read:  # Pillow would have loaded it by now, and then leaves it as it is
            return None
        return super().draft(*args, **kwargs)

    def _deferred(self, mode: str) -> DeferredImage | None:
        # A copy has no file, `load` empties the tiles, and `draft` configures the decoder.
        if not getattr(self, "fp", None) or not self.tile or self.decoderconfig:
            return None
        image = self._opener.deferred(self._read_file(), mode, self.size)
        if image is not None:
            image.info = self.info.copy()
        return image

    def _read_file(self) -> bytes:
        """The file's bytes. As after Pillow's `load`, the image no longer needs its file."""
        assert self.fp is not None
        self.fp.seek(0)
        data = self.fp.read()
        if self._exclusive_fp:
            self.fp.close()
        self.fp = io.BytesIO(data)
        self._is_read = True
        return data
