"""Recognize files by their content, so that `-o` does not overwrite a user's file of another type."""

import re
from dataclasses import dataclass
from pathlib import Path

from wafertool.errors import WafertoolError

SAMPLE_BYTES = 1 << 16


@dataclass(frozen=True)
class FileType:
    name: str
    magic: bytes  # a regular expression that matches the start of the file
    suffixes: tuple[str, ...] = ()
    creator: bytes = b""  # a string near the start or the end of every such file that wafertool writes
    is_output: bool = True


TEXT, BINARY = FileType("a text file", rb"[^\0]*\Z"), FileType("a binary file", b"")
FILE_TYPES = (
    FileType("a layout", rb"\x00\x06\x00\x02|%SEMI-OASIS", is_output=False),
    FileType("an archive", rb"\x1f\x8b|PK\x03\x04", is_output=False),
    FileType("a JPEG image", rb"\xff\xd8\xff", is_output=False),
    FileType("a TIFF image", rb"II[*+]\x00|MM\x00[*+]", (".tif", ".tiff"), b"wafertool"),
    FileType("a PNG image", rb"\x89PNG", (".png",), b"Matplotlib"),
    FileType("a PDF document", rb"%PDF", (".pdf",), b"Matplotlib"),
    FileType("a model", rb'.{7}\x00\{"', (".safetensors",), b"wafertool"),
    FileType("an HTML page", rb"(?i)\s*<(!doctype html|html)", (".html", ".htm")),
    FileType("an SVG image", rb"\s*(?=<).{0,400}?<svg", (".svg",), b"Matplotlib"),
    FileType(
        "an export",
        rb"FileVersion |DEVICE:|\s*(<\?xml[^>]*>\s*)?<(Maps?|report-database)\b",
        (".klarf", ".001", ".sinf", ".xml", ".lyrdb"),
    ),
    FileType("a table", rb"(\xef\xbb\xbf)?image[,;\t]"),  # a .csv with another header is the user's
    TEXT,
    BINARY,
)


def check_file_replaceable(existing: Path, replacement: Path | None = None) -> None:
    """Refuse to overwrite the file `existing` if it is evidently not an earlier result of the type of `replacement`.

    Without `replacement`, refuse only files that wafertool never writes. An empty file can always be overwritten,
    and so can an unrecognized one that has the suffix of the replacement's type.
    """
    if not existing.stat().st_size:
        return
    existing_type, has_creator = _identify_file(existing)
    if not existing_type.is_output or not has_creator:
        raise WafertoolError(
            f"{existing}: this is {existing_type.name} that is no earlier result. Remove it, or choose another -o."
        )
    if replacement is None or (new_type := _identify_file(replacement)[0]) == existing_type:
        return
    if existing_type not in (TEXT, BINARY) or existing.suffix.lower() not in new_type.suffixes:
        raise WafertoolError(
            f"{existing}: this is {existing_type.name}, and the result is {new_type.name}. "
            "Remove it, or choose another -o."
        )


def _identify_file(path: Path) -> tuple[FileType, bool]:
    """Return the type of the file, and whether it contains that type's `creator`."""
    with path.open("rb") as file:
        head = file.read(SAMPLE_BYTES)
        file.seek(max(0, path.stat().st_size - SAMPLE_BYTES))
        tail = file.read(SAMPLE_BYTES)
    file_type = next(file_type for file_type in FILE_TYPES if re.match(file_type.magic, head, re.DOTALL))
    return file_type, file_type.creator in head or file_type.creator in tail
