"""The pixel size and data bar height that microscopes write as text, in an image's header or in a sidecar file."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from wafertool.geometry.lengths import UM_PER_UNIT, PixelSize, parse_length

MAX_SIDECAR_BYTES = 1 << 20
MAX_PIXEL_SIZE_UM = 1e5  # an uncalibrated instrument writes 1 m
HITACHI_SECTION, TESCAN_SECTION = "[SemImageFile]", "[MAIN]"


@dataclass(frozen=True)
class Calibration:
    """What one metadata block states. Every field is optional."""

    pixel_size_um: tuple[float, float] | None = None  # x, y
    scan_size_px: tuple[int, int] | None = None  # width, height, without the data bar
    data_bar_height_px: int | None = None


Parser = tuple[str, Callable[[], Calibration]]  # the origin to record, and a function that raises if it does not apply


def resolve_calibration(parsers: Iterable[Parser], height: int, width: int) -> tuple[PixelSize | None, int | None]:
    """Return the pixel size and the row count above the data bar, each from the first parser that states it."""
    pixel_size = picture_height = None
    for origin, parse in parsers:
        with suppress(LookupError, TypeError, ValueError, ArithmeticError, SyntaxError):  # absent or malformed
            calibration = parse()
            if calibration.scan_size_px and calibration.scan_size_px[0] != width:
                continue  # the image was resized or cropped after the metadata was written
            sizes = calibration.pixel_size_um
            if pixel_size is None and sizes and all(0 < size < MAX_PIXEL_SIZE_UM for size in sizes):
                pixel_size = PixelSize(float(sizes[0]), float(sizes[1]), origin)
            picture_height = picture_height or _compute_picture_height(calibration, height)
    return pixel_size, picture_height


def _compute_picture_height(calibration: Calibration, height: int) -> int | None:
    if calibration.scan_size_px:
        # A scan of the full height does not rule out a data bar: Hitachi draws it over the last rows.
        return calibration.scan_size_px[1] if 0 < calibration.scan_size_px[1] < height else None
    bar_height = calibration.data_bar_height_px
    return height - bar_height if bar_height is not None and 0 <= bar_height < height else None


def list_text_parsers(path: Path, header_blocks: Iterable[bytes | str]) -> Iterator[Parser]:
    """Yield the parsers for each block of the image's header, then for each of its sidecar files."""
    for block in (*header_blocks, *_read_sidecars(path)):
        # Blocks mix binary data with ASCII keys, which may be in UTF-16.
        text = (block if isinstance(block, str) else block.decode("latin-1")).replace("\0", "")
        for origin, signature, parse in _TEXT_FORMATS:
            if signature in text:
                yield origin, partial(parse, text)


def _read_sidecars(path: Path) -> Iterator[bytes]:
    tescan_name = f"{path.stem}-{path.suffix[1:].lower()}.hdr"
    for name in (tescan_name, *(path.stem + suffix for suffix in (".hdr", ".HDR", ".txt", ".TXT", ".xml"))):
        if (sidecar := path.with_name(name)).is_file():
            with sidecar.open("rb") as file:
                yield file.read(MAX_SIDECAR_BYTES)


def get_unit_um(unit: str) -> float:
    """Return the length of a unit as ImageJ, OME or NGFF spell it. Raise KeyError for any other text."""
    unescaped = re.sub(r"\\u([0-9a-fA-F]{4})", lambda match: chr(int(match[1], 16)), unit)
    name = unescaped.strip().lower().replace("âµ", "µ").replace("metre", "meter").replace("meters", "meter")
    return (UM_PER_UNIT | {"picometer": 1e-6, "in": UM_PER_UNIT["inch"], "inches": UM_PER_UNIT["inch"]})[name]


def _find_number(pattern: str, text: str) -> float | None:
    """Return the number that follows `pattern`. Instruments use the decimal mark of their Windows locale."""
    match = re.search(pattern + r"[ \t]*(\d+(?:[.,]\d*)?(?:[eE][-+]?\d+)?)", text)
    return float(match[1].replace(",", ".")) if match else None


def _find_pixel_size(x_pattern: str, y_pattern: str, text: str, unit_um: float) -> tuple[float, float] | None:
    x, y = _find_number(x_pattern, text), _find_number(y_pattern, text)
    return (x * unit_um, (y or x) * unit_um) if x else None


def _find_row_count(pattern: str, text: str) -> int | None:
    number = _find_number(pattern, text)
    return None if number is None else round(number)


def _find_scan_size(pattern: str, text: str) -> tuple[int, int] | None:
    match = re.search(pattern + r" *(\d+)[ x]+(\d+)", text)
    return (int(match[1]), int(match[2])) if match else None


def _parse_phenom(text: str) -> Calibration:
    sizes = {
        axis: float(value) * get_unit_um(unit)
        for axis, unit, value in re.findall(r"<pixel(Width|Height)\s+unit=[\"']([^\"']+)[\"']\s*>([^<]+)", text)
    }
    pixel_size = (sizes["Width"], sizes.get("Height", sizes["Width"])) if sizes else None
    return Calibration(pixel_size, data_bar_height_px=_find_row_count("<databarHeight>", text))


def _parse_tescan(text: str) -> Calibration:
    pixel_size = _find_pixel_size("PixelSizeX *=", "PixelSizeY *=", text, UM_PER_UNIT["m"])
    return Calibration(pixel_size, data_bar_height_px=_find_row_count("ImageStripSize *=", text))


def _parse_olympus_dsx(text: str) -> Calibration:
    # ImageDataPerPixelX is the size at acquisition, which is wrong for an image that was scaled when saved.
    return Calibration(_find_pixel_size("<ColorDataPerPixelX>", "<ColorDataPerPixelY>", text, UM_PER_UNIT["pm"]))


def _parse_hitachi(text: str) -> Calibration:
    pixel_size = _find_pixel_size(r"\bPixelSize=", r"\bPixelSize=", text, UM_PER_UNIT["nm"])
    return Calibration(pixel_size, _find_scan_size(r"\bDataSize=", text))


def _parse_jeol(text: str) -> Calibration:
    marker, bar_px = (re.findall(rf"\$\$SM_MICRON_{key} +([^\r\n]+)", text)[0] for key in ("MARKER", "BAR"))
    size_um = parse_length(marker) / float(bar_px)
    return Calibration((size_um, size_um), _find_scan_size(r"\$CM_FULL_SIZE", text))


_TEXT_FORMATS = (
    ("Phenom", "<FeiImage", _parse_phenom),
    ("Tescan", TESCAN_SECTION, _parse_tescan),
    ("Olympus", "<ColorDataPerPixelX>", _parse_olympus_dsx),
    ("Hitachi", HITACHI_SECTION, _parse_hitachi),
    ("JEOL", "$$SM_MICRON_BAR", _parse_jeol),
)
