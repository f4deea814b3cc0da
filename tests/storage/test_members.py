import io
import random
import tracemalloc
import zipfile

import pytest

from lit_loaders import SampleError
from lit_loaders.storage.archives import Archive
from lit_loaders.storage.files import Storage
from lit_loaders.storage.members import members, unpack

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
NOISE = random.Random(0).randbytes(20_000)


def zipped(contents, method):
    """The bytes of a zip with one member, whose local header has an extra field."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive, archive.open("a.bin", "w", force_zip64=True) as file:
        file.write(contents)
    return stream.getvalue()


def span_and_member(contents, method):
    data = zipped(contents, method)
    ((_, member),) = members("a.zip", io.BytesIO(data))
    return data[member.offset : member.offset + member.span], member


@pytest.mark.parametrize("method", METHODS)
def test_a_zip_member_unpacks_to_its_contents(method):
    for contents in (b"", b"a", NOISE, bytes(100_000)):
        assert unpack(*span_and_member(contents, method)) == contents


@pytest.mark.parametrize("method", METHODS)
def test_a_damaged_zip_member_is_a_sample_error(method):
    span, member = span_and_member(NOISE, method)
    overwritten = span[:900] + b"xx" + span[902:]
    for damaged in (overwritten, span[:900], span[:10]):
        with pytest.raises(SampleError, match="zip member is damaged"):
            unpack(damaged, member)
    for contents in (b"", NOISE):
        span, member = span_and_member(contents, method)
        with pytest.raises(SampleError, match="checksum"):
            unpack(span, member._replace(checksum=member.checksum ^ 1))


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_zip_member_does_not_expand_beyond_its_stated_size(method):
    span, member = span_and_member(bytes(10 << 20), method)
    tracemalloc.start()
    try:
        with pytest.raises(SampleError, match="checksum"):
            unpack(span, member._replace(size=1000))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 5 << 20  # bzip2 itself works in nearly 4 MB


def test_a_zip_member_takes_one_ranged_read(tmp_path):
    sizes = []

    class CountingStorage(Storage):
        def read(self, path, start=0, size=None, version=None):
            sizes.append(size)
            return super().read(path, start, size, version)

    path = tmp_path / "a.zip"
    path.write_bytes(zipped(NOISE, zipfile.ZIP_DEFLATED))
    archive = Archive(str(path), CountingStorage())
    assert archive.read("a.bin") == NOISE
    assert sizes == [archive.member("a.bin").span]
