"""Tar headers. tarfile takes longer to encode one than it takes to compress an average file."""

import struct
import tarfile
import zlib

# name, the numbers from mode to mtime, checksum, type, link, magic, device numbers, prefix
_USTAR = struct.Struct("100s48s8sc100s72s16s167s")
_LONGEST_NAME, _LONGEST_PREFIX = 100, 155
_SHORT, _LONG = 8**7, 8**11  # what its octal fields hold


def encode(header: tarfile.TarInfo) -> bytes:
    """One plain ustar block where that says it all, else PAX."""
    name, prefix = header.name + "/" * header.isdir(), ""
    if len(name) > _LONGEST_NAME and (cut := name.find("/", -_LONGEST_NAME - 1, -1)) > 0:
        prefix, name = name[:cut], name[cut + 1 :]
    if (
        header.pax_headers
        or header.linkname
        or not (header.name.isascii() and header.type in (tarfile.REGTYPE, tarfile.DIRTYPE))
        or len(name) > _LONGEST_NAME
        or len(prefix) > _LONGEST_PREFIX
        or not (0 <= header.uid < _SHORT and 0 <= header.gid < _SHORT)
        or not (header.size < _LONG and 0 <= header.mtime < _LONG)
    ):
        return header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
    values = header.mode & 0o7777, header.uid, header.gid, header.size, int(header.mtime)
    numbers = b"%07o\0%07o\0%07o\0%011o\0%011o\0" % values
    block = _USTAR.pack(
        name.encode(),
        numbers,
        b" " * 8,
        header.type,
        b"",
        tarfile.POSIX_MAGIC,
        b"",
        prefix.encode(),
    )
    # Adler-32's low half is the sum of the bytes modulo 65521, which 512 ASCII bytes cannot reach.
    return b"%s%06o\0%s" % (block[:148], zlib.adler32(block, 0) & 0xFFFF, block[155:])
