"""The readers in `lit_loaders.sources` read the listing or the columns that they are given, and guess nothing."""

import pyarrow as pa
import pyarrow.parquet as pq

from lit_loaders.labels.targets import UNLABELLED
from lit_loaders.sources.archive import ArchivedImage, ArchiveListing, ArchiveReader
from lit_loaders.sources.arrow_columns import SampleColumns
from lit_loaders.sources.listing import Listing
from lit_loaders.sources.lmdb_records import LmdbReader
from lit_loaders.sources.parquet import ParquetReader
from lit_loaders.storage.members import members
from lit_loaders.storage.strings import StringArray
from tests.support import write_lmdb, write_tar


def test_an_archive_reader_reads_the_listed_members_and_no_label_file(tmp_path):
    path = write_tar(tmp_path / "a.tar", {"cat/0.jpg": b"first", "cat/0.cls": b"3", "cat/1.bin": b"second"})
    with open(path, "rb") as file:
        member_by_name = dict(members(str(path), file))
    listing = ArchiveListing()
    listing.set_images([ArchivedImage(0, name, member_by_name[name]) for name in ("cat/1.bin", "cat/0.jpg")])
    reader = ArchiveReader(path, None)
    reader.use_archive_listing(listing)
    assert [reader[0], reader[1]] == [(b"second", UNLABELLED), (b"first", UNLABELLED)]


def test_an_lmdb_reader_reads_the_listed_keys_and_takes_no_label_from_them(tmp_path):
    reader = LmdbReader(write_lmdb(tmp_path / "a", {"cat/1": b"first", "dog/1": b"second"}), decode=None)
    reader.use_listing(Listing(names=StringArray.of(["dog/1"])))
    assert len(reader) == 1
    assert reader[0] == (b"second", UNLABELLED)


def test_a_parquet_reader_reads_the_named_columns_and_not_the_usual_ones(tmp_path):
    table = pa.table({"image": [b"a", b"b"], "scan": [b"first", b"second"], "label": [0, 0], "grade": [2, 1]})
    pq.write_table(table, tmp_path / "a.parquet")
    reader = ParquetReader(tmp_path / "a.parquet", None)
    reader.use_parquet_listing(reader._copy_to_blobs("scan", lambda _: SampleColumns("scan", "grade")))
    assert [reader[0], reader[1]] == [(b"first", 2), (b"second", 1)]
