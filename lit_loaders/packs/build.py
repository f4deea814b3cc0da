"""Builds a pack: workers encode the samples, and this process writes them in order."""

import contextlib
import errno
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lit_loaders._base.errors import DataError, SetupError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders._base.progress import with_progress
from lit_loaders._base.seeding import derive_seed, preserved_globals, seed_globals
from lit_loaders.images.items import is_sample
from lit_loaders.images.opening import open_image
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.packs import layout
from lit_loaders.packs.encode import Encoding
from lit_loaders.packs.writer import PackWriter
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.mapping import SampleMapper
from lit_loaders.sources.reading import SampleReader
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.paths import common_folder
from lit_loaders.version import __version__

# A record batch is written as soon as it reaches either limit.
_BATCH_ROWS = 256
_BATCH_BYTES = 32 << 20
# The size of a pack is estimated from this many samples, and the estimate is raised by a margin.
_PROBES = 16
_SIZE_MARGIN = 1.1
_MAX_HEADROOM_BYTES = 16 << 20
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class PackedSample(NamedTuple):
    """One sample as a pack stores it, with at most one notice from decoding it."""

    image: bytes
    label: np.ndarray
    notices: Sequence[Notice] = ()


@dataclass(frozen=True)
class PackContents:
    """The data that goes into a pack. Calling it with an index loads and encodes that sample.

    Attributes:
        samples: The samples to store.
        encoding: The form in which their images are stored.
        stamp: A string that changes when the samples' bytes do.
        classes: The class names, if they are known.
        heads: The class names of each head, if the labels have several.
        fingerprint: The fingerprint that the pack reports as a source. None makes it compute its own.
        columns: Further columns with a value for each sample, such as "split" and "group".
        origin: The name of the cached source, for `lit-loaders cache list`.
        stores_labels: False leaves the labels with the source. A cache does that for sparse multi-label targets,
            since a pack would store a number for every class of every row.
        order: The index of the sample for each row of the pack. By default they keep their order.
    """

    samples: ConcatSource
    encoding: Encoding
    stamp: str
    classes: list[str] | None
    heads: dict[str, list[str] | None] | None
    fingerprint: str | None
    columns: dict[str, np.ndarray]
    origin: str = ""
    stores_labels: bool = True
    order: Sequence[int] | None = None

    @cached_property
    def reader(self) -> SampleReader:
        return SampleReader(self.samples)

    def start_reads(self, indices: Sequence[int]) -> bool:
        """Starts to read these samples in the background, and returns True, if the storage is slow."""
        if not self.reader.overlaps or any(part.runs_user_code for part in self.samples.parts):
            return False
        for index in indices:
            self.reader.start(index, [index], epoch=0)
        return True

    def __call__(self, index: int) -> PackedSample:
        part, _ = self.samples.locate(index)
        if part.runs_user_code:
            seed_globals(derive_seed("pack", index))
        started = self.reader.claim(index)
        item = started[0]() if started else self.reader.read(index)
        if not part.traits.reads_labels and not is_sample(item, self.encoding.decode.channels):
            raise SetupError(
                f"a pack holds (image, label) pairs with unconverted images, not this {type(item).__name__}"
            )
        image = item[0]
        lazy = open_image(image, self.encoding.decode)
        label = item[1] if self.stores_labels else None
        stored_label = self._label_as_array(label)
        stored_image = self.encoding(image, lazy)
        return PackedSample(stored_image, stored_label, lazy.notices[:1])

    def header(self) -> layout.PackHeader:
        return layout.PackHeader(
            samples=len(self.samples),
            classes=self.classes,
            heads=self.heads,
            fingerprint=self.fingerprint,
            origin=self.origin,
            settings=repr(self.encoding),
            build=digest(self.stamp, self.samples.fingerprint, __version__, pa.__version__, self.stores_labels),
            version=layout.VERSION,
        )

    def _label_as_array(self, label: Any) -> np.ndarray:
        """A label as a scalar, a vector, or a structured scalar with a field for each head."""
        if isinstance(label, dict) and self.heads:
            dtype = [(head, value.dtype) for head, value in label.items()]
            return np.array(tuple(label.values()), dtype)
        if label is None:
            label = UNLABELLED
        elif isinstance(label, str) and self.classes and label in self.classes:
            label = self.classes.index(label)
        array = np.asarray(label)
        is_numeric = array.dtype.kind in "iufb"
        if not is_numeric or array.ndim > 1:
            raise SetupError(f"a pack holds numbers or vectors as labels, not {label!r}")
        is_class_index = array.dtype.kind in "iu" and array.ndim == 0
        if is_class_index:
            return array.astype(np.int64)
        return array


@dataclass(frozen=True)
class _Build:
    """One run of `build_pack`: its arguments, and the writer of its pack."""

    contents: PackContents
    writer: PackWriter
    mapper: SampleMapper
    skip: bool
    is_cache: bool


def build_pack(contents: PackContents, path: Path, mapper: SampleMapper, skip: bool, is_cache: bool = False) -> None:
    """Writes a pack, or finishes the draft that an earlier build left.

    Args:
        contents: The samples, and how to store them.
        path: The file to write.
        mapper: The workers, among whose functions `contents` is.
        skip: Whether a damaged sample is stored empty, instead of raising an error.
        is_cache: Whether `skip` also covers files that cannot be read. Such a failure may be transient, and only a
            cache goes back to the source for an empty sample.
    """
    writer = PackWriter(path, contents.header())
    build = _Build(contents, writer, mapper, skip, is_cache)
    try:
        with preserved_globals():
            probes = _probe(build)
            _check_free_space(build, probes)
            _fill(build, _blank_label_like(probes[0].label))
        writer.finish()
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRNOS:
            raise
        raise OSError(
            error.errno,
            f"The disk is full: {path.parent} has no room for the pack ({error.strerror}). Free some space and run "
            "again; the build goes on where it stopped. LIT_LOADERS_CACHE moves the cache, and max_side shrinks a pack",
        ) from None
    finally:
        writer.close()
        contents.reader.close()


def _probe(build: _Build) -> list[PackedSample]:
    """Encodes a few samples that are spread over the data. It leaves out bad ones, and raises if all are bad."""
    num_samples = len(build.contents.samples)
    indices = np.linspace(0, num_samples - 1, min(num_samples, _PROBES)).astype(int).tolist()
    name = build.contents.samples.name
    results = list(build.mapper.map(build.contents, indices, name))
    readable = [result for result in results if not isinstance(result, Failure)]
    if not readable:
        raise results[0].to_exception(name(indices[0]))
    return readable


def _check_free_space(build: _Build, probes: list[PackedSample]) -> None:
    mean_bytes = np.mean([len(probe.image) for probe in probes])
    samples_left = len(build.contents.samples) - build.writer.rows
    needed = int(mean_bytes * samples_left * _SIZE_MARGIN)
    headroom = min(needed, _MAX_HEADROOM_BYTES)
    free = shutil.disk_usage(build.writer.path.parent).free
    if needed + headroom > free:
        raise OSError(
            errno.ENOSPC, f"it needs about {needed / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB of space are free"
        )


def _blank_label_like(label: np.ndarray) -> np.ndarray:
    """A stand-in for an unknown label: UNLABELLED for a class index, and zeros for any other label."""
    is_class_index = label.dtype.kind == "i" and label.ndim == 0
    if is_class_index:
        return np.full_like(label, UNLABELLED)
    return np.zeros_like(label)


def _fill(build: _Build, blank_label: np.ndarray) -> None:
    """Writes the samples that the draft lacks. Every label must have the shape and dtype of `blank_label`."""
    contents = build.contents
    writer = build.writer
    samples = contents.samples
    order = range(len(samples)) if contents.order is None else contents.order
    remaining = order[writer.rows :]
    results = build.mapper.map(contents, remaining, samples.name)
    notifier = Notifier()
    pending: list[PackedSample] = []
    pending_bytes = 0
    with contextlib.closing(with_progress(results, "Packing", len(samples), writer.rows)) as progress:
        for index, sample in zip(remaining, progress, strict=True):
            if isinstance(sample, Failure):
                _skip_or_raise(build, index, sample)
                sample = PackedSample(b"", _label_of_skipped(contents, index, blank_label))
            label = sample.label
            if label.shape != blank_label.shape or label.dtype != blank_label.dtype:
                name = samples.name(index)
                raise DataError(f"{name} has the label {label!r}, unlike others such as {blank_label!r}.")
            for notice in sample.notices:
                notifier.show(notice, samples.name(index))

            pending.append(sample)
            pending_bytes += len(sample.image)
            if len(pending) == _BATCH_ROWS or pending_bytes >= _BATCH_BYTES or index == remaining[-1]:
                writer.write(_record_batch(contents, order[writer.rows : writer.rows + len(pending)], pending))
                pending = []
                pending_bytes = 0


def _skip_or_raise(build: _Build, index: int, failure: Failure) -> None:
    """Logs that a bad sample is skipped, or raises its error if it may not be."""
    name = build.contents.samples.name(index)
    if not build.skip or failure.fatal:
        raise failure.to_exception(name, "The next build of the pack resumes here.")
    if not failure.permanent and not build.is_cache:
        advice = (
            "--skip-bad leaves out damaged images, but not files that cannot be read, since that may be temporary. "
            "Restore the file, or take it out of the data, and run again."
        )
        raise failure.to_exception(name, advice)
    Notice.logged("sample-skipped", f"Skipped {name} while packing: {failure.summary}.").emit()


def _label_of_skipped(contents: PackContents, index: int, blank_label: np.ndarray) -> np.ndarray:
    """The label of a sample that could not be loaded, if the source lists it as a number. Otherwise the blank one."""
    targets = contents.samples.stored_targets
    if not contents.stores_labels or targets.kind in (TargetKind.NONE, TargetKind.NAMES):
        return blank_label
    return np.asarray(targets.rows[index], blank_label.dtype)


def _record_batch(contents: PackContents, indices: Sequence[int], samples: list[PackedSample]) -> Any:
    """The Arrow record batch of the samples with these indices."""
    images = [sample.image for sample in samples]
    labels = np.stack([sample.label for sample in samples])
    columns = {
        "image": pa.array(images, pa.large_binary()),
        "label": layout.to_arrow(labels),
        "name": pa.array(_stored_names(contents.samples, indices), pa.string()),
        "checksum": pa.array(map(layout.image_checksum, images), pa.uint64()),
    }
    for name, values in contents.columns.items():
        columns[name] = pa.array(values[list(indices)])
    return pa.record_batch(columns)


def _stored_names(samples: ConcatSource, indices: Sequence[int]) -> list[str]:
    """The names of some samples, relative to the folder that holds all sources."""
    roots = [getattr(part.source, "root", "") for part in samples.parts]
    common_root = common_folder([f"{root}/" for root in roots])
    prefix = f"{common_root}/" if common_root else ""
    names = []
    for index in indices:
        name = samples.name(index).removeprefix(prefix)
        # Arrow takes only valid UTF-8, which a file's name need not be.
        names.append(name.encode(errors="backslashreplace").decode())
    return names
