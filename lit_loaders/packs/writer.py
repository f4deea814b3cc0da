"""Writes a pack so that a killed build can resume, and is never taken for a finished one."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from lit_loaders.packs import layout

# The exceptions at the end of a draft, or at the point where it is cut off or damaged.
_END_OF_DRAFT = (pa.ArrowException, OSError, ValueError, KeyError, MemoryError, StopIteration)


class _Sink(io.RawIOBase):
    """The file object that Arrow writes to.

    Attributes:
        file: The draft.
        count_only: While this is set, bytes advance the position, but are not written.
        position: The number of bytes that Arrow has written.
    """

    def __init__(self, path: Path) -> None:
        mode = "r+b" if path.exists() else "wb"
        self.file = path.open(mode, buffering=0)
        self.count_only = False
        self.position = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def write(self, data: Any) -> int:
        remaining = memoryview(data)
        size = remaining.nbytes
        if not self.count_only:
            while remaining:  # an unbuffered file may take only a part
                written = self.file.write(remaining)
                remaining = remaining[written:]
        self.position += size
        return size


class PackWriter:
    """A writer of one pack. It appends to the draft of an earlier build that had the same header.

    Attributes:
        path: The finished pack.
        draft: The file that is written, which `finish` renames to `path`.
        rows: The number of samples in the draft.
    """

    def __init__(self, path: Path, header: layout.PackHeader) -> None:
        self.path = path
        self.draft = path.with_name(path.name + ".partial")
        self.rows = 0
        self._header = header
        self._arrow_writer: Any = None
        self._sink = _Sink(self.draft)
        self._resume()

    def write(self, batch: Any) -> None:
        """Appends an Arrow record batch. The first one sets the pack's schema."""
        if self._arrow_writer is None:
            schema = layout.with_header(batch.schema, self._header)
            self._arrow_writer = pa.ipc.new_file(self._sink, schema)
        self._arrow_writer.write_batch(batch, custom_metadata=layout.batch_metadata(batch))
        self.rows += len(batch)

    def finish(self) -> None:
        """Writes the footer, and gives the draft the pack's name."""
        self._arrow_writer.close()
        os.fsync(self._sink.file.fileno())
        self._sink.file.close()
        self.draft.replace(self.path)

    def close(self) -> None:
        """Closes the file. An unfinished draft stays for the next build, without a footer, unless it is empty."""
        self._sink.count_only = True  # Arrow's writer may still try to write its footer
        self._sink.file.close()
        if not self.rows:
            self.draft.unlink(missing_ok=True)

    def _resume(self) -> None:
        """Keeps the draft's intact batches, and cuts off the rest.

        The footer must list every batch, and Arrow lists only the ones that it wrote. So it writes the intact
        batches again, while the sink drops the bytes, which the file has already.
        """
        self._sink.count_only = True
        for batch in self._intact_batches():
            self.write(batch)
        self._sink.count_only = False
        self._sink.file.truncate(self._sink.position)
        self._sink.file.seek(self._sink.position)

    def _intact_batches(self) -> Iterator[Any]:
        """The draft's batches up to the first damaged one. A draft with another header has none."""
        # The draft is read and not mapped, since Windows cannot shorten a file that is mapped.
        with contextlib.suppress(*_END_OF_DRAFT), self.draft.open("rb") as file:
            file.seek(layout.STREAM_OFFSET)
            stream = pa.ipc.open_stream(file)
            if layout.header_of(str(self.draft), stream.schema) != self._header:
                return
            while True:
                batch, metadata = stream.read_next_batch_with_custom_metadata()
                if not layout.is_batch_intact(batch, metadata) or not _are_images_intact(batch):
                    return
                yield batch


def _are_images_intact(batch: Any) -> bool:
    checksums = [layout.image_checksum(image.as_buffer()) for image in batch.column("image")]
    stored_checksums: list[int] = batch.column("checksum").to_pylist()
    return checksums == stored_checksums
