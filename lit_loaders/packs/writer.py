"""Writes a pack so that a killed build can go on, and is never taken for a whole one."""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from lit_loaders.packs import layout


class _Sink(io.RawIOBase):
    """The file that Arrow writes to. While `replaying`, bytes are only counted, because the file has them already."""

    def __init__(self, path: Path) -> None:
        self.file = path.open("r+b" if path.exists() else "wb", buffering=0)
        self.replaying = False
        self.position = 0

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        size = rest.nbytes
        while rest and not self.replaying:
            rest = rest[self.file.write(rest) :]
        self.position += size
        return size


class PackWriter:
    """A writer of one pack, which goes on from the draft that an earlier build left.

    An Arrow file is a stream and a footer. The draft's valid batches are replayed so that the footer lists them.
    """

    def __init__(self, path: Path, facts: dict[str, Any]) -> None:
        self.path = path
        self.draft = path.with_name(path.name + ".partial")
        self.rows = 0
        self._facts = facts
        self._writer: Any = None
        self._sink = _Sink(self.draft)
        self._sink.replaying = True
        for batch in self._valid_batches():
            self.write(batch)
        self._sink.replaying = False
        self._sink.file.truncate(self._sink.position)
        self._sink.file.seek(self._sink.position)

    @property
    def size(self) -> int:
        return self._sink.position

    def write(self, batch: Any) -> None:
        if self._writer is None:
            self.schema = layout.with_facts(batch.schema, self._facts)
            self._writer = pa.ipc.new_file(self._sink, self.schema)
        self._writer.write_batch(batch, custom_metadata=layout.batch_checksum(batch))
        self.rows += len(batch)

    def finish(self) -> None:
        self._writer.close()
        os.fsync(self._sink.file.fileno())
        self._sink.file.close()
        self.draft.replace(self.path)

    def abandon(self) -> None:
        self._sink.replaying = True  # no footer for an unfinished pack
        self._sink.file.close()

    def _valid_batches(self) -> Iterator[Any]:
        unreadable = pa.ArrowException, OSError, ValueError, KeyError, MemoryError, StopIteration
        with contextlib.suppress(*unreadable), contextlib.ExitStack() as opened:
            # The draft is read and not mapped, since Windows cannot shorten a file that is mapped.
            file = opened.enter_context(self.draft.open("rb"))
            file.seek(layout.STREAM_AT)
            stream = pa.ipc.open_stream(file)
            saved = layout.facts_of(str(self.draft), stream.schema)
            while saved == self._facts | {"version": layout.VERSION}:
                batch, metadata = stream.read_next_batch_with_custom_metadata()
                if dict(metadata or {}) != layout.batch_checksum(batch):
                    return
                images = (layout.checksum(image.as_buffer()) for image in batch.column("image"))
                if list(images) != batch.column("checksum").to_pylist():
                    return
                yield batch
