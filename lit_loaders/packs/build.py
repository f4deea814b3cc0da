"""Building a pack, in parallel."""

import contextlib
import errno
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lit_loaders._base.errors import DataError, SetupError
from lit_loaders._base.notices import Notice, Notifier
from lit_loaders._base.progress import with_progress
from lit_loaders._base.seeding import derive, preserved_globals, seed_globals
from lit_loaders.images.items import is_sample
from lit_loaders.images.opening import open_image
from lit_loaders.labels.targets import UNLABELLED, TargetKind
from lit_loaders.packs import layout
from lit_loaders.packs.encode import Encoding
from lit_loaders.packs.writer import PackWriter
from lit_loaders.pool.failures import Failure
from lit_loaders.pool.mapping import map_samples
from lit_loaders.pool.pool import Pool
from lit_loaders.sources.samples import ConcatSource
from lit_loaders.storage.cache_folder import digest
from lit_loaders.storage.paths import common_folder
from lit_loaders.version import __version__

_BATCH_ROWS, _BATCH_BYTES = 256, 32 << 20
_PROBES = 16
_HEADROOM = 16 << 20
_UNREAD = (
    "--skip-bad leaves out damaged images, but not files that cannot be read, since that may pass. "
    "Restore the file, or take it out of the data, and run again."
)


@dataclass(frozen=True)
class PackContents:
    """What goes into a pack. Called with an index, it gives that sample's stored bytes, label and warning.

    `stamp` changes when the samples' bytes do, and `columns` holds splits and groups. A pack has a number for
    every class of a multi-label row, so a cache leaves those labels with the source.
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

    def __call__(self, index: int) -> tuple[bytes, Any, Sequence[Notice]]:
        part = self.samples.locate(index)[0]
        if part.runs_user_code:
            seed_globals(derive("pack", index))
        item = self.samples[index]
        if not (part.traits.reads_labels or is_sample(item, self.encoding.decode.channels)):
            raise SetupError(
                f"a pack holds (image, label) pairs with unconverted images, not this {type(item).__name__}"
            )
        lazy = open_image(item[0], self.encoding.decode)
        label = self._plain(item[1] if self.stores_labels else None)
        return self.encoding(item[0], lazy), label, lazy.notices[:1]

    def _plain(self, label: Any) -> np.ndarray:
        if isinstance(label, dict) and self.heads:
            return np.array(tuple(label.values()), [(head, value.dtype) for head, value in label.items()])
        if isinstance(label, str) and label in (self.classes or ()):
            label = (self.classes or []).index(label)
        value = np.asarray(UNLABELLED if label is None else label)
        if value.dtype.kind not in "iufb" or value.ndim > 1:
            raise SetupError(f"a pack holds numbers or vectors as labels, not {label!r}")
        return value.astype(np.int64) if value.dtype.kind in "iu" and not value.ndim else value


def build_pack(
    contents: PackContents, path: Path, workers: int, new_pool: Callable[[], Pool], skip: bool, is_cache: bool = False
) -> None:
    """Writes a pack, or finishes a draft. With `skip`, a bad sample is stored empty.

    A failure to read may pass, so it is skipped only in a cache, which goes back to the source for an empty sample.
    """
    facts = {
        "samples": len(contents.samples),
        "classes": contents.classes,
        "heads": contents.heads,
        "fingerprint": contents.fingerprint,
        "origin": contents.origin,
        "settings": repr(contents.encoding),
        "build": digest(
            contents.stamp, contents.samples.fingerprint, __version__, pa.__version__, contents.stores_labels
        ),
    }
    writer = PackWriter(path, facts)
    try:
        with preserved_globals():
            blank = _probe(contents, writer, workers, new_pool())
            _fill(contents, writer, blank, workers, new_pool(), skip, is_cache)
        writer.finish()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise OSError(
            error.errno,
            f"The disk is full: {path.parent} has no room for the pack ({error.strerror}). Free some space and run "
            "again; the build goes on where it stopped. LIT_LOADERS_CACHE moves the cache, and max_side shrinks a pack",
        ) from None
    finally:
        writer.abandon()
        if not writer.rows:
            writer.draft.unlink(missing_ok=True)


def _probe(contents: PackContents, writer: PackWriter, workers: int, pool: Pool) -> np.ndarray:
    """Checks the free space on a few samples spread over the data. Returns the label for a bad sample."""
    count = len(contents.samples)
    picks = np.linspace(0, count - 1, min(count, _PROBES)).astype(int).tolist()
    name = contents.samples.name
    results = list(
        map_samples(_Picked(contents, picks), range(len(picks)), lambda row: name(picks[row]), workers, pool)
    )
    readable = [result for result in results if not isinstance(result, Failure)]
    if not readable:
        raise results[0].error(name(picks[0]))
    needed = int(np.mean([len(image) for image, _, _ in readable]) * (count - writer.rows) * 1.1)
    free = shutil.disk_usage(writer.path.parent).free
    if needed + min(needed, _HEADROOM) > free:
        raise OSError(
            errno.ENOSPC, f"it needs about {needed / 1e6:,.1f} MB, and {free / 1e6:,.1f} MB of space are free"
        )
    blank: np.ndarray = np.zeros_like(readable[0][1])
    return blank - 1 if blank.dtype.kind == "i" and not blank.ndim else blank


@dataclass(frozen=True)
class _Picked:
    """The contents of a pack at a few chosen indices."""

    contents: PackContents
    picks: list[int]

    def __call__(self, row: int) -> Any:
        return self.contents(self.picks[row])


def _fill(
    contents: PackContents, writer: PackWriter, blank: np.ndarray, workers: int, pool: Pool, skip: bool, is_cache: bool
) -> None:
    samples, remaining = contents.samples, range(writer.rows, len(contents.samples))
    results = map_samples(contents, remaining, samples.name, workers, pool)
    images: list[bytes] = []
    labels: list[np.ndarray] = []
    size = 0
    notifier = Notifier()
    with contextlib.closing(with_progress(results, "Packing", len(samples), writer.rows)) as progress:
        for index, result in zip(remaining, progress, strict=True):
            if isinstance(result, Failure):
                if not skip or result.fatal or not (result.permanent or is_cache):
                    advice = _UNREAD if skip and not result.fatal else "The pack's build goes on from here next time."
                    raise result.error(samples.name(index), advice)
                Notice.logged(
                    "sample-skipped", f"Skipped {samples.name(index)} while packing: {result.summary}."
                ).emit()
                targets = samples.stored_targets
                known = contents.stores_labels and targets.kind not in (TargetKind.NONE, TargetKind.NAMES)
                result = b"", np.asarray(targets.rows[index], blank.dtype) if known else blank, ()
            image, label, notices = result
            if (label.shape, label.dtype) != (blank.shape, blank.dtype):
                raise DataError(f"{samples.name(index)} has the label {label!r}, unlike others such as {blank!r}.")
            for notice in notices:
                notifier.show(notice, samples.name(index))
            images.append(image)
            labels.append(label)
            size += len(image)
            if len(images) == _BATCH_ROWS or size >= _BATCH_BYTES or index == remaining[-1]:
                writer.write(_record_batch(contents, range(writer.rows, index + 1), images, labels))
                images, labels, size = [], [], 0


def _record_batch(contents: PackContents, rows: range, images: list[bytes], labels: list[np.ndarray]) -> Any:
    parts = contents.samples.parts
    root = common_folder([f"{getattr(part.source, 'root', '')}/" for part in parts])
    names = [contents.samples.name(index) for index in rows]
    names = [name.removeprefix(root + "/") if root else name for name in names]
    return pa.record_batch(
        {
            "image": pa.array(images, pa.large_binary()),
            "label": layout.to_arrow(np.stack(labels)),
            "name": pa.array([name.encode(errors="backslashreplace").decode() for name in names], pa.string()),
            "checksum": pa.array(map(layout.checksum, images), pa.uint64()),
        }
        | {name: pa.array(values[rows.start : rows.stop]) for name, values in contents.columns.items()}
    )
