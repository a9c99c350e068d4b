"""List a tar file, reading its headers and not what lies between them.

`tarfile` gives the same members. It takes several times as long, which would hold up a build from
small images, and it passes in silence over a file that is cut off between two members.
"""

import gzip
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

_BLOCK = 512
_END = bytes(_BLOCK)
_FILES, _LONG_NAME, _EXTENDED = b"0\x007", b"L", b"x"
_PAX_PATH = re.compile(rb"(?:^|\n)\d+ path=([^\n]*)\n")
CUT_OFF = "it is cut off"


class Member(NamedTuple):
    name: str
    offset: int
    size: int


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in (".gz", ".tgz")


def open_tar(path: Path) -> BinaryIO:
    return cast(BinaryIO, gzip.open(path)) if is_compressed(path) else path.open("rb", buffering=0)


def read_member(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    content = file.read(size)
    if len(content) < size:
        raise EOFError(CUT_OFF)
    return content


def members(file: BinaryIO) -> Iterator[Member]:
    """The regular files, each once it is known to have begun. The caller may move in `file`."""
    offset, long_name = 0, b""
    while True:
        header = read_member(file, offset, _BLOCK)
        if header == _END:
            return
        size, kind = _checked_size(header, offset), header[156:157]
        offset += _BLOCK
        if kind == _LONG_NAME:
            long_name = read_member(file, offset, size).rstrip(b"\0")
        elif kind == _EXTENDED:
            path = _PAX_PATH.search(read_member(file, offset, size))
            long_name = path[1] if path else b""
        else:
            if kind in _FILES:
                name = long_name or _name(header)
                yield Member(name.decode(errors="surrogateescape"), offset, size)
            long_name = b""
        offset += size + -size % _BLOCK


def _name(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _checked_size(header: bytes, offset: int) -> int:
    # The checksum adds up the bytes, with spaces for its own. Adler's low half is 1 + such a sum.
    total = (zlib.adler32(header[:148]) & 0xFFFF) + (zlib.adler32(header[156:]) & 0xFFFF) + 254
    try:
        if int(header[148:156].strip(b" \0"), 8) == total:
            return int(header[124:136].strip(b" \0"), 8)
    except ValueError:
        pass
    raise OSError(f"it is damaged at byte {offset:,}" if offset else "it is not a tar file")
