"""A pack as a source."""

import contextlib
import dataclasses
import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lit_loaders._base.errors import DataError, SampleError
from lit_loaders.labels.multi_hot import array_digest
from lit_loaders.labels.targets import Targets
from lit_loaders.packs import layout
from lit_loaders.sources.files import NamedSource, missing
from lit_loaders.sources.listing import Listing
from lit_loaders.storage.files import Storage
from lit_loaders.storage.mapped_files import MappedFile
from lit_loaders.storage.paths import as_location, is_url
from lit_loaders.storage.saved_index import Index, saved_index
from lit_loaders.storage.stamps import FileVersion
from lit_loaders.storage.strings import StringArray


@dataclass(kw_only=True)
class PackListing(Listing):
    """The listing of a pack: the `bounds` of each image in the file, its checksum, and the original's fingerprint."""

    bounds: np.ndarray
    checksums: np.ndarray
    fingerprint: str | None


class PackSource(NamedSource):
    """A source that reads a pack. Each image is checked against its checksum the first time that it is read."""

    concurrent_reads = False
    has_fixed_classes = is_mapped = is_pack = True
    takes_hints = hasattr(mmap, "MADV_WILLNEED")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.origin = self.root = as_location(path)
        if is_url(self.root):
            raise DataError(f"{self.root} is a pack, and packs are mapped into memory. Copy it to a local disk.")
        if not os.path.isfile(self.root):
            raise missing(self.root, Storage())
        version = FileVersion(self.root)
        index = saved_index(self.root, "pack", self._scan)
        self.use_listing(index)
        self._bounds = index.bounds
        self._checksums = index.checksums
        self._fingerprint = index.fingerprint
        self._file = MappedFile(self.root, version)
        self._open()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_bytes", "_checked")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._open()

    def __getitem__(self, index: int) -> tuple[memoryview, Any]:
        image = self._bytes[self._bounds.item(index, 0) : self._bounds.item(index, 1)]
        if not self._checked[index]:
            if layout.checksum(image) != self._checksums.item(index):
                raise SampleError(f"the pack {self.root} is damaged at this image. Delete the pack, and build it again")
            if not image:
                raise SampleError("it could not be read when the pack was built")
            self._checked[index] = 1
        return image, self.label(index)

    def has_image(self, index: int) -> bool:
        return bool(self._bounds.item(index, 1) > self._bounds.item(index, 0))

    def fingerprint(self) -> str:
        """The fingerprint of the original source, so that a checkpoint made on that resumes on the pack."""
        return str(self._fingerprint or super().fingerprint())

    def content_stamp(self) -> str:
        return array_digest(self._checksums)

    def will_need(self, indices: Sequence[int]) -> None:
        # What has been read once is still in memory, unless the pack is too large for that.
        for index in indices:
            if self._exceeds_memory or not self._checked[index]:
                self._file.advise("MADV_WILLNEED", self._bounds.item(index, 0), self._bounds.item(index, 1))

    def check_unchanged(self) -> None:
        self._file.check_unchanged()

    def _open(self) -> None:
        self._bytes = self._file.array().data
        self._checked = mmap.mmap(-1, len(self))  # forked workers share it
        self._exceeds_memory = self._file.size > _memory() // 2
        # The hints say exactly what is needed; the system's own guesses would read the neighbours too.
        self._file.advise("MADV_RANDOM")

    def _scan(self, _: Path | None) -> PackListing:
        index = Index()
        index.watch(self.root)
        try:
            with pa.memory_map(self.root) as file:
                whole = file.read_buffer()
                reader = pa.ipc.open_file(whole, options=pa.ipc.IpcReadOptions(use_threads=False))
                listing = _read_listing(reader, whole.address, layout.facts_of(self.root, reader.schema))
        except DataError:
            raise
        except (pa.ArrowException, OSError, ValueError, KeyError, TypeError, IndexError, AttributeError) as error:
            raise DataError(
                f"{self.root} is not a whole pack: it is cut off or damaged ({error}). Build or copy it again."
            ) from None
        return dataclasses.replace(listing, watched=index.watched)


def _read_listing(reader: Any, address: int, header: dict[str, Any]) -> PackListing:
    pieces: dict[str, list[np.ndarray]] = {name: [] for name in reader.schema.names if name not in ("name", "image")}
    bounds, batches = [], []
    for number in range(reader.num_record_batches):
        batch, metadata = reader.get_batch_with_custom_metadata(number)
        if dict(metadata or {}) != layout.batch_checksum(batch):
            raise ValueError(f"record batch {number} does not match its checksum")
        offsets = layout.image_offsets(batch)
        offsets = offsets + (batch.column("image").buffers()[2].address - address if offsets[-1] else 0)
        bounds.append(np.stack([offsets[:-1], offsets[1:]], axis=1))
        batches.append(batch)
        for name, arrays in pieces.items():
            column = batch.column(name)
            arrays.append(np.array(column.to_pylist()) if name == "group" else layout.to_numpy(column))
    columns = {name: np.concatenate(arrays) for name, arrays in pieces.items()}
    names = StringArray.of(name for batch in batches for name in batch.column("name").to_pylist())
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


def _memory() -> int:
    """The machine's memory, or the container's limit."""
    if not hasattr(os, "sysconf"):
        return 0
    limits = [os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE]
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
