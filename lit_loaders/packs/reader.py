"""The source that reads a pack."""

import contextlib
import dataclasses
import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lit_loaders._base.errors import DataError, LoaderError, SampleError
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.labels.targets import Targets
from lit_loaders.packs import layout
from lit_loaders.sources.files import NamedSource, missing_path_error
from lit_loaders.sources.listing import Listing
from lit_loaders.storage.files import Storage
from lit_loaders.storage.mapped_files import MappedFile
from lit_loaders.storage.paths import as_location, is_url
from lit_loaders.storage.saved_index import Index, saved_index
from lit_loaders.storage.stamps import FileVersion
from lit_loaders.storage.strings import StringArray

# The exceptions that reading a damaged pack can raise.
_DAMAGE_ERRORS = (pa.ArrowException, OSError, ValueError, KeyError, TypeError, IndexError, AttributeError, struct.error)
# The files that hold a container's memory limit, under cgroups v2 and v1.
_MEMORY_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@dataclass(kw_only=True)
class PackListing(Listing):
    """The listing of a pack.

    Attributes:
        bounds: The start and the end of each image in the file, as an N x 2 array.
        checksums: The checksum of each image.
        fingerprint: The original source's fingerprint, if the header has one.
    """

    bounds: np.ndarray
    checksums: np.ndarray
    fingerprint: str | None


class PackSource(NamedSource):
    """A source that reads a pack. Each image is checked against its checksum the first time that it is read."""

    concurrent_reads = False
    has_fixed_classes = True
    is_mapped = True
    is_pack = True
    takes_hints = hasattr(mmap, "MADV_WILLNEED")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.root = as_location(path)
        self.origin = self.root
        if is_url(self.root):
            raise DataError(f"{self.root} cannot be mapped into memory. Pass the URL itself as the data.")
        if not os.path.isfile(self.root):
            raise missing_path_error(self.root, Storage())
        version = FileVersion(self.root)  # taken first, so that a change during the scan is noticed
        listing = saved_index(self.root, "pack", self._scan)
        self.use_listing(listing)
        self._bounds = listing.bounds
        self._checksums = listing.checksums
        self._fingerprint = listing.fingerprint
        self._file = MappedFile(self.root, version)
        self._open()

    def __getstate__(self) -> dict[str, Any]:
        state = self.__dict__.copy()
        # These cannot be pickled, and `_open` makes them again.
        del state["_bytes"]
        del state["_checked"]
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._open()

    def __getitem__(self, index: int) -> tuple[memoryview, Any]:
        start = self._bounds.item(index, 0)
        end = self._bounds.item(index, 1)
        image = self._bytes[start:end]
        if not self._checked[index]:
            check_image(image, self._checksums.item(index), self.root)
            self._checked[index] = 1
        return image, self.label(index)

    def has_image(self, index: int) -> bool:
        """False for a sample that the build skipped, which is stored empty."""
        return bool(self._bounds.item(index, 1) > self._bounds.item(index, 0))

    def fingerprint(self) -> str:
        """The fingerprint of the original source, so that a checkpoint made on that source resumes on the pack."""
        return str(self._fingerprint or super().fingerprint())

    def content_stamp(self) -> str:
        return array_digest(self._checksums)

    def will_need(self, indices: Sequence[int]) -> None:
        for index in indices:
            # An image that was read once is still in the page cache, unless the pack is too large for that.
            if self._exceeds_memory or not self._checked[index]:
                start = self._bounds.item(index, 0)
                end = self._bounds.item(index, 1)
                self._file.advise("MADV_WILLNEED", start, end)

    def check_unchanged(self) -> None:
        self._file.check_unchanged()

    def _open(self) -> None:
        self._bytes = self._file.array().data
        # A byte for each image, which is set once its checksum has matched. Forked workers share an anonymous map.
        self._checked = mmap.mmap(-1, len(self))
        self._exceeds_memory = self._file.size > _memory_limit() // 2
        # `will_need` names exactly the pages to load. The system's own read-ahead would load their neighbours too.
        self._file.advise("MADV_RANDOM")

    def _scan(self, _: Path | None) -> PackListing:
        index = Index()
        index.watch(self.root)
        with damage_as_error(self.root), pa.memory_map(self.root) as file:
            listing = read_listing(self.root, file.read_buffer())
        return dataclasses.replace(listing, watched=index.watched)


def check_image(image: bytes | memoryview, checksum: int, path: str) -> None:
    """Raises a SampleError for a stored image that is damaged or empty."""
    if layout.image_checksum(image) != checksum:
        raise SampleError(f"the pack {path} is damaged at this image. Delete the pack, and build it again")
    if not image:
        raise SampleError("it could not be read when the pack was built")


@contextlib.contextmanager
def damage_as_error(path: str) -> Iterator[None]:
    """Turns the errors of reading a damaged pack into a DataError that names it."""
    try:
        yield
    except (LoaderError, ConnectionError, PermissionError):  # these have their own messages
        raise
    except _DAMAGE_ERRORS as error:
        raise DataError(
            f"{path} is not a whole pack: it is cut off or damaged ({error}). Build or copy it again."
        ) from None


def read_listing(path: str, mapped_pack: Any) -> PackListing:
    """Reads everything but the images from the Arrow buffer of a whole pack."""
    reader = pa.ipc.open_file(mapped_pack, options=pa.ipc.IpcReadOptions(use_threads=False))
    header = layout.header_of(path, reader.schema)
    batches = _read_batches(reader)
    bounds = [_image_bounds(batch, mapped_pack.address) for batch in batches]
    columns = {name: _read_column(batches, name) for name in reader.schema.names if name not in ("name", "image")}
    names = StringArray.of(_sample_names(batches))
    if len(names) != header["samples"]:
        raise ValueError(f"it has {len(names)} of {header['samples']} samples")
    return PackListing(
        names=names,
        targets=Targets(columns.get("label")),
        classes=header.get("classes"),
        heads=header.get("heads"),
        groups=columns.get("group"),
        split_codes=columns.get("split"),
        folds=columns.get("fold"),
        bounds=np.concatenate(bounds),
        checksums=columns["checksum"],
        fingerprint=header["fingerprint"],
    )


def _read_batches(reader: Any) -> list[Any]:
    """All record batches, checked against their checksums. They are views of the mapped file."""
    batches = []
    for number in range(reader.num_record_batches):
        batch, metadata = reader.get_batch_with_custom_metadata(number)
        if not layout.is_batch_intact(batch, metadata):
            raise ValueError(f"record batch {number} does not match its checksum")
        batches.append(batch)
    return batches


def _image_bounds(batch: Any, pack_address: int) -> np.ndarray:
    """The start and the end of each of a batch's images in the file, which is mapped at `pack_address`."""
    offsets = layout.image_offsets(batch)
    if offsets[-1]:  # if all images are empty, their buffer has no place in the file
        _validity, _offsets, data = batch.column("image").buffers()
        offsets = offsets + (data.address - pack_address)
    return np.stack([offsets[:-1], offsets[1:]], axis=1)


def _read_column(batches: list[Any], name: str) -> np.ndarray:
    if name == "group":  # as numpy's own strings, since an index cannot hold Python objects
        pieces = [np.array(batch.column(name).to_pylist()) for batch in batches]
    else:
        pieces = [layout.to_numpy(batch.column(name)) for batch in batches]
    return np.concatenate(pieces)


def _sample_names(batches: list[Any]) -> Iterator[str]:
    for batch in batches:
        yield from batch.column("name").to_pylist()


def _memory_limit() -> int:
    """The machine's memory in bytes, or the container's limit if that is lower. It is 0 where it is not known."""
    if not hasattr(os, "sysconf"):
        return 0
    limits = [os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE]
    for path in _MEMORY_LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # there is no such file, or it says "max"
            limits.append(int(Path(path).read_text()))
    return min(limits)
