"""The pixel size and data bar height in a TIFF's tags, for each writer."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from tifffile import TiffFile, TiffPage, TiffPageSeries

from wafertool.geometry.lengths import UM_PER_UNIT, PixelSize
from wafertool.io.instruments import (
    HITACHI_SECTION,
    TESCAN_SECTION,
    Calibration,
    Parser,
    get_unit_um,
    list_text_parsers,
    resolve_calibration,
)

FEI_SFEG_TAG, FEI_HELIOS_TAG, PHENOM_TAG, ZEISS_TAG = 34680, 34682, 34683, 34118
TESCAN_TAG, OLYMPUS_SIS_TAG, XP_COMMENT_TAG, DESCRIPTION_TAG = 50431, 33560, 40092, 270
MIN_CALIBRATED_DPI = 600  # software fills in lower values for a screen or a printer


def read_calibration(
    file: TiffFile, series: TiffPageSeries, page: TiffPage, path: Path
) -> tuple[PixelSize | None, int | None]:
    """Return the pixel size of `page` and its row count above the data bar."""

    def get_tag(code: int) -> Any:
        """Many writers put their metadata on the first page only, even if that is a preview."""
        return page.tags.valueof(code, file.pages.first.tags.valueof(code))

    height, width = series.shape[series.axes.index("Y")], series.shape[series.axes.index("X")]
    parsers: list[Parser] = [
        ("wafertool", lambda: _parse_wafertool(file.shaped_metadata[0], width)),
        ("OME", lambda: _parse_ome(file.ome_metadata, path.name, page.index)),
        ("FEI", lambda: _parse_fei(get_tag(FEI_HELIOS_TAG) or get_tag(FEI_SFEG_TAG), width)),
        ("Zeiss", lambda: _parse_zeiss(get_tag(ZEISS_TAG), width)),
        *list_text_parsers(path, _iterate_text_blocks(get_tag)),
        ("Olympus", lambda: _parse_olympus_sis(get_tag(OLYMPUS_SIS_TAG))),
        ("Aperio", lambda: _parse_aperio(page.description)),
        ("ImageJ", lambda: _parse_imagej(file.imagej_metadata, series.keyframe)),
        ("resolution tags", lambda: _parse_resolution_tags(page if "XResolution" in page.tags else series.keyframe)),
    ]
    return resolve_calibration(parsers, height, width)


def _iterate_text_blocks(get_tag: Callable[[int], Any]) -> Iterator[bytes]:
    # Inside a tag, Tescan and Hitachi omit the section header that identifies their sidecar files.
    sections = {DESCRIPTION_TAG: "", PHENOM_TAG: "", TESCAN_TAG: TESCAN_SECTION, XP_COMMENT_TAG: HITACHI_SECTION}
    for code, section in sections.items():
        value = get_tag(code)
        if isinstance(value, str | bytes):
            yield f"{section}\n".encode() + (value.encode() if isinstance(value, str) else value)


def _parse_wafertool(metadata: dict, width: int) -> Calibration:
    row_count = (metadata.get("wafertool") or {}).get("picture_rows")
    return Calibration(metadata["pixel_size_um"], row_count and (width, row_count))


def _parse_ome(xml: str, file_name: str, page_index: int) -> Calibration:
    """Read the size of the image whose run of planes in this file includes `page_index`."""
    root = ElementTree.fromstring(xml)
    pixels_by_first_page: dict[int, dict[str, str]] = {}
    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        for planes in pixels.iterfind("{*}TiffData"):
            uuid, own_uuid = planes.find("{*}UUID"), root.get("UUID")
            if uuid is None or (uuid.text == own_uuid if own_uuid else uuid.get("FileName") == file_name):
                pixels_by_first_page.setdefault(int(planes.get("IFD", 0)), pixels.attrib)
    if not pixels_by_first_page:  # some writers omit TiffData for a single image
        (pixels,) = root.iterfind("{*}Image/{*}Pixels")
        pixels_by_first_page[0] = pixels.attrib
    attributes = pixels_by_first_page[max(index for index in pixels_by_first_page if index <= page_index)]
    x_um, y_um = (
        float(attributes[f"PhysicalSize{axis}"]) * get_unit_um(attributes.get(f"PhysicalSize{axis}Unit", "µm"))
        for axis in "XY"
    )
    return Calibration((x_um, y_um))


def _parse_fei(metadata: dict, width: int) -> Calibration:
    scan, image, private = (dict(metadata).get(section, {}) for section in ("Scan", "Image", "PrivateFei"))
    x_m, y_m, row_count = scan.get("PixelWidth"), scan.get("PixelHeight"), image.get("ResolutionY")
    return Calibration(
        (x_m * 1e6, (y_m or x_m) * 1e6) if x_m else None,
        (int(image.get("ResolutionX") or width), int(row_count)) if row_count else None,
        int(private.get("DatabarHeight") or 0) or None,
    )


def _parse_zeiss(metadata: dict, width: int) -> Calibration:
    # The unnamed value is exact, and is stated for an image 1024 px wide.
    size_um = metadata[""][3] * 1e6 * 1024 / width
    return Calibration((size_um, size_um))


def _parse_olympus_sis(metadata: dict) -> Calibration:
    return Calibration((metadata["pixelsizex"] * 1e6, metadata["pixelsizey"] * 1e6))


def _parse_aperio(description: str) -> Calibration:
    size_um = float(re.findall(r"\|MPP = ([\d.]+)", description)[0])
    return Calibration((size_um, size_um))


def _parse_imagej(metadata: dict, page: TiffPage) -> Calibration:
    x_unit = metadata["unit"]
    return _convert_resolution(page, get_unit_um(x_unit), get_unit_um(metadata.get("yunit", x_unit)))


def _parse_resolution_tags(page: TiffPage) -> Calibration:
    # 4 and 5 are extensions of TIFF 6.0, from DNG.
    unit_um = UM_PER_UNIT[{2: "inch", 3: "cm", 4: "mm", 5: "um"}[page.resolutionunit]]
    return _convert_resolution(page, unit_um, unit_um)


def _convert_resolution(page: TiffPage, x_unit_um: float, y_unit_um: float) -> Calibration:
    x_um, y_um = x_unit_um / page.resolution[0], y_unit_um / page.resolution[1]
    is_print_size = x_unit_um >= UM_PER_UNIT["cm"] and round(UM_PER_UNIT["inch"] / x_um) < MIN_CALIBRATED_DPI
    return Calibration(None if is_print_size else (x_um, y_um))
