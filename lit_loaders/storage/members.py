"""The members of a tar or zip archive: where each one lies, and how to unpack its bytes."""

import bz2
import io
import struct
import tarfile
import zipfile
from collections.abc import Iterator
from typing import IO, NamedTuple

from lit_loaders._base.errors import DataError, SampleError

TAR = -1  # the `method` of a tar's members, which no zip uses

_TAR_MAGIC = b"ustar"
_TAR_MAGIC_OFFSET = 257
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")  # the second starts an empty zip
_COMPRESSION_MAGICS = (
    b"\x1f\x8b",  # gzip
    b"BZh",  # bzip2
    b"\xfd7zXZ",  # xz
    b"\x28\xb5\x2f\xfd",  # zstd
    b"\x04\x22\x4d\x18",  # lz4
)
# The exceptions that tarfile and zipfile raise on a damaged archive.
_DAMAGE_ERRORS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    EOFError,
    KeyError,
    NotImplementedError,
    UnicodeError,
    OverflowError,
)
_CHUNK_BYTES = 1 << 16

_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
# A member's local header ends with the lengths of the name and the extra field, which lie between it and the data.
_LOCAL_HEADER = struct.Struct("<26xHH")


class Member(NamedTuple):
    """The location of one file within an archive. Indexes and pickles hold it as a row of six integers.

    Attributes:
        offset: The position of the first byte to read. In a zip, that is the start of the member's local header.
        span: The number of bytes to read. In a zip, they reach to the next header.
        method: TAR, or a zip's compression method. Only a zip's members use the fields below.
        stored: The compressed size.
        size: The uncompressed size.
        checksum: The CRC-32 of the uncompressed bytes.
    """

    offset: int
    span: int
    method: int = TAR
    stored: int = 0
    size: int = 0
    checksum: int = 0


def members(path: str, file: IO[bytes]) -> Iterator[tuple[str, Member]]:
    """The name and the location of each file in an open archive, in stored order. `path` is for messages."""
    head = file.read(_TAR_MAGIC_OFFSET + len(_TAR_MAGIC))
    file.seek(0)
    # A tar starts with its first member's name, which may look like any magic number.
    is_plain_tar = head[_TAR_MAGIC_OFFSET:] == _TAR_MAGIC
    if head.startswith(_COMPRESSION_MAGICS) and not is_plain_tar:
        raise DataError(
            f"{path} is compressed, so it cannot be read in random order. Decompress it to a plain .tar "
            "(gunzip, bunzip2, unxz or unzstd); images are compressed already, so it will hardly grow."
        )
    list_members = _zip_members if head.startswith(_ZIP_MAGICS) else _tar_members
    try:
        for name, member in list_members(path, file):
            yield _normalized(name), member
    except _DAMAGE_ERRORS as error:
        raise DataError(f"{path} is cut off, damaged, or not a tar or zip file: {error}") from None


def unpack(span: bytes, member: Member) -> bytes:
    """The contents of a member, from the `member.span` bytes at its offset. A damaged one raises a SampleError."""
    if member.method == TAR:
        return span
    try:
        with _open_zip_member(span, member) as file:
            # Without a limit, zipfile would inflate everything before it cuts the result to the stated size.
            # This limit lets it finish in one step, and reach the checksum of an empty member too.
            return file.read(max(member.stored, member.size) + 1)
    except zipfile.BadZipFile:
        raise SampleError("the zip member is damaged: its checksum does not match") from None
    except EOFError:
        raise SampleError("the zip member is damaged: its data ends too early") from None
    except Exception as error:  # each decompressor has its own types
        raise SampleError(f"the zip member is damaged ({error})") from None


def _normalized(name: str) -> str:
    """A member's name with forward slashes, and without empty or "." components."""
    components = name.replace("\\", "/").split("/")
    return "/".join(component for component in components if component not in ("", "."))


# Tar


def _tar_members(path: str, file: IO[bytes]) -> Iterator[tuple[str, Member]]:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for entry in archive:
            if entry.islnk() or entry.issym():
                target = _link_target(path, archive, entry)
                if target is not None:
                    yield entry.name, target
            elif entry.issparse():
                raise DataError(f"{path} stores {entry.name} as a sparse file. Make the tar without --sparse.")
            elif entry.isfile():
                yield entry.name, Member(entry.offset_data, entry.size)
        _check_tar_end(path, file, archive.offset)


def _link_target(path: str, archive: tarfile.TarFile, link: tarfile.TarInfo) -> Member | None:
    """The location of the file that a link points to. None if it points to something else, such as a folder."""
    try:
        target = archive.extractfile(link)
    except (KeyError, RecursionError):
        raise DataError(
            f"{path} has the link {link.name} -> {link.linkname}, which leads to no file within it. "
            "Make the tar with --dereference."
        ) from None
    if target is None:
        return None
    return Member(target.raw.offset, target.raw.size)  # type: ignore[attr-defined]


def _check_tar_end(path: str, file: IO[bytes], offset: int) -> None:
    """Raises unless only zeros follow `offset`. tarfile takes a cut or damaged header for the end of the archive."""
    file.seek(offset)
    end_marker = bytes(tarfile.BLOCKSIZE)
    if file.read(len(end_marker)) != end_marker:
        raise tarfile.ReadError(f"no end marker at byte {offset}")
    while chunk := file.read(_CHUNK_BYTES):
        if chunk.strip(b"\0"):
            raise DataError(f"{path} goes on after its end marker. Pass joined tars as a list of files instead.")


# Zip


def _zip_members(path: str, file: IO[bytes]) -> Iterator[tuple[str, Member]]:
    with zipfile.ZipFile(file) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        # Each member ends where the next one starts, and the last one where the central directory does.
        ends = [entry.header_offset for entry in entries[1:]]
        ends.append(archive.start_dir)
        for entry, end in zip(entries, ends, strict=False):
            if entry.is_dir():
                continue
            if entry.flag_bits & _ENCRYPTED_FLAG or entry.compress_type not in _ZIP_METHODS:
                raise DataError(
                    f"{path} has {entry.filename} encrypted, or in an unusual compression. Unpack it first."
                )
            start = entry.header_offset
            if not 0 <= start < end <= archive.start_dir:
                raise zipfile.BadZipFile(f"its directory puts {entry.filename} outside the archive")
            member = Member(start, end - start, entry.compress_type, entry.compress_size, entry.file_size, entry.CRC)
            yield _zip_name(entry), member


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """A member's name. macOS and Info-ZIP write UTF-8 without its flag, which zipfile then reads as code page 437."""
    if entry.flag_bits & _UTF8_FLAG:
        return entry.filename
    try:
        return entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def _open_zip_member(span: bytes, member: Member) -> zipfile.ZipExtFile:
    """Opens a member's bytes with zipfile's reader, which decompresses them and verifies the checksum.

    `ZipFile.open` cannot do this, since it needs the whole archive's directory.
    """
    name_length, extra_length = _LOCAL_HEADER.unpack_from(span)
    stream = io.BytesIO(span)
    stream.seek(_LOCAL_HEADER.size + name_length + extra_length)
    entry = zipfile.ZipInfo()
    entry.file_size = member.size
    entry.CRC = member.checksum
    if member.method == zipfile.ZIP_BZIP2:
        # zipfile expands bzip2 without a limit, and a kilobyte of it can hold a gigabyte. BZ2File expands only the
        # bytes that are read, so zipfile gets those as a stored member.
        entry.compress_size = member.size
        return zipfile.ZipExtFile(bz2.BZ2File(stream), "r", entry)
    entry.compress_type = member.method
    entry.compress_size = member.stored
    return zipfile.ZipExtFile(stream, "r", entry)
