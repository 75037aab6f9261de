"""Reading a GDSII or OASIS file."""

import gzip
from pathlib import Path

from wafertool.errors import WafertoolError, reading
from wafertool.io.images import magic_of
from wafertool.layout.elements import Library

GDS_MAGIC, OASIS_MAGIC, GZIP_MAGIC = b"\x00\x06\x00\x02", b"%SEMI-OASIS", b"\x1f\x8b"
MAX_DECOMPRESSED_BYTES = 8 << 30


def is_layout(path: Path) -> bool:
    return magic_of(path).startswith((GDS_MAGIC, OASIS_MAGIC, GZIP_MAGIC))


def read_library(path: Path) -> Library:
    # The parsers import numba, which callers of `is_layout` do not need.
    from wafertool.layout.gdsii import parse_gdsii
    from wafertool.layout.oasis import parse_oasis

    with reading(path, "a layout"):
        data = _read_decompressed(path) if is_layout(path) else b""
        if data.startswith(GDS_MAGIC):
            return parse_gdsii(data)
        if data.startswith(OASIS_MAGIC):
            return parse_oasis(data, MAX_DECOMPRESSED_BYTES)
    raise WafertoolError(f"{path}: not a GDSII or OASIS layout. Check the order of the arguments.")


def _read_decompressed(path: Path) -> bytes:
    if not magic_of(path).startswith(GZIP_MAGIC):
        return path.read_bytes()
    chunks, byte_count = [], 0
    with gzip.open(path) as file:
        while chunk := file.read(1 << 22):
            chunks.append(chunk)
            if (byte_count := byte_count + len(chunk)) > MAX_DECOMPRESSED_BYTES:
                raise WafertoolError(
                    f"{path}: decompresses to over {MAX_DECOMPRESSED_BYTES >> 30} GiB. Export fewer layers."
                )
            if not chunks[0].startswith((GDS_MAGIC, OASIS_MAGIC)):
                break
    return b"".join(chunks)
