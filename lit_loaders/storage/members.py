"""The files inside a tar or zip archive, and where their bytes lie."""

import bz2
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, NamedTuple

from lit_loaders._base.errors import DataError, SampleError

TAR = -1
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18")
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_ZIP_HEADER = struct.Struct("<4s22xHH")
_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1


class Member(NamedTuple):
    """The place of one file within an archive. In a zip, its span runs from its local header to the next one."""

    offset: int
    span: int
    method: int = TAR
    stored: int = 0
    size: int = 0
    checksum: int = 0


def members(path: str, file: IO[bytes]) -> Iterator[tuple[str, Member]]:
    start = file.read(262)
    file.seek(0)
    if start[257:262] != b"ustar" and start.startswith(_COMPRESSED):
        raise DataError(
            f"{path} is compressed, so it cannot be read in random order. Decompress it to a plain .tar "
            "(gunzip, bunzip2, unxz or unzstd); images are compressed already, so it will hardly grow."
        )
    is_zip = start[:4] in (b"PK\x03\x04", b"PK\x05\x06")
    try:
        for name, member in _zip_members(path, file) if is_zip else _tar_members(path, file):
            yield "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", ".")), member
    except (
        tarfile.TarError,
        zipfile.BadZipFile,
        EOFError,
        KeyError,
        NotImplementedError,
        UnicodeError,
        OverflowError,
    ) as error:
        raise DataError(f"{path} is cut off, damaged, or no tar or zip file: {error}") from None


def _tar_members(path: str, file: IO[bytes]) -> Iterator[tuple[str, Member]]:
    with tarfile.open(fileobj=file, mode="r:") as archive:
        for entry in archive:
            if entry.islnk() or entry.issym():
                try:
                    linked = archive.extractfile(entry)
                except (KeyError, RecursionError):
                    raise DataError(
                        f"{path} has the link {entry.name} -> {entry.linkname}, which leads to no file within it. "
                        "Make the tar with --dereference."
                    ) from None
                if linked is None:
                    continue
                yield entry.name, Member(linked.raw.offset, linked.raw.size)  # type: ignore[attr-defined]
            elif entry.issparse():
                raise DataError(f"{path} stores {entry.name} as a sparse file. Make the tar without --sparse.")
            elif entry.isfile():
                yield entry.name, Member(entry.offset_data, entry.size)
        # tarfile takes a cut or damaged header for the end of the archive.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError(f"no end marker at byte {archive.offset}")
        while block := file.read(1 << 16):
            if block.strip(b"\0"):
                raise DataError(f"{path} goes on after its end marker. Pass joined tars as a list of files instead.")


def _zip_members(path: str, file: IO[bytes]) -> Iterator[tuple[str, Member]]:
    with zipfile.ZipFile(file) as archive:
        entries = sorted(archive.infolist(), key=lambda entry: entry.header_offset)
        ends = [entry.header_offset for entry in entries[1:]] + [archive.start_dir]
        for entry, end in zip(entries, ends, strict=False):
            if entry.is_dir():
                continue
            if entry.flag_bits & _ENCRYPTED_FLAG or entry.compress_type not in _ZIP_METHODS:
                raise DataError(
                    f"{path} has {entry.filename} encrypted, or in an unusual compression. Unpack it first."
                )
            if not 0 <= entry.header_offset < end <= archive.start_dir:
                raise zipfile.BadZipFile(f"its directory puts {entry.filename} outside the archive")
            span = end - entry.header_offset
            member = Member(
                entry.header_offset, span, entry.compress_type, entry.compress_size, entry.file_size, entry.CRC
            )
            yield _zip_name(entry), member


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """macOS and Info-ZIP write UTF-8 without saying so."""
    try:
        return entry.filename if entry.flag_bits & _UTF8_FLAG else entry.filename.encode("cp437").decode()
    except UnicodeError:
        return entry.filename


def unpack(span: bytes, member: Member) -> bytes:
    if member.method == TAR:
        return span
    try:
        _, name_length, extra_length = _ZIP_HEADER.unpack_from(span)
        start = _ZIP_HEADER.size + name_length + extra_length
        data = span[start : start + member.stored]
        if member.method == zipfile.ZIP_DEFLATED:
            data = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, member.size + 1)
        elif member.method == zipfile.ZIP_BZIP2:
            data = bz2.BZ2Decompressor().decompress(data, member.size + 1)
        elif member.method == zipfile.ZIP_LZMA:
            data = zipfile.LZMADecompressor().decompress(data)  # type: ignore[attr-defined]
    except Exception as error:
        raise SampleError(f"the zip member is damaged ({error})") from None
    if zlib.crc32(data) != member.checksum:
        raise SampleError("the zip member is damaged: its checksum does not match")
    return data
