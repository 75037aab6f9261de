"""Reading wafer maps: pictures of them, dies.csv, KLARF, G85 and SINF."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from wafertool.errors import WafertoolError, reading
from wafertool.io.klarf_reader import count_quarter_turns, read_klarf
from wafertool.io.tables import Table

NO_DIE, PASS, FAIL = range(3)
GREYS = np.array([15, 80, 240], np.uint8)  # as the VTL report draws them
MAX_SIDE = 4096
# The values of no die, pass and fail in pictures of maps..
_CODINGS = (
    {0: NO_DIE, 127: PASS, 128: PASS, 255: FAIL},
    {0: NO_DIE, 1: PASS, 2: FAIL, 3: FAIL},
    {15: NO_DIE, 80: PASS, 240: FAIL},
)
# The digits of a code and their base, by BinType.
_G85_BIN_TYPES = {"ascii": (1, None), "decimal": (3, 10), "hexadecimal": (2, 16), "integer2": (4, 16)}
_TABLES = [np.array([coding.get(value, 255) for value in range(256)], np.uint8) for coding in _CODINGS]


def as_map(picture: np.ndarray, *, surely: bool = False) -> np.ndarray | None:
    """A grey picture as a map, if it has a map's values and, unless `surely`, a disc's bare corners."""
    if max(picture.shape) > MAX_SIDE or not (
        surely or picture[0, 0] == picture[0, -1] == picture[-1, 0] == picture[-1, -1]
    ):
        return None
    if picture.dtype != np.uint8:
        picture = picture / 257 if picture.max() > 255 else picture
        if (picture != (picture := picture.clip(0, 255).astype(np.uint8))).any():
            return None
    for table in _TABLES:
        if (surely or table[picture[0, 0]] == NO_DIE) and (dies := table.take(picture)).max() <= FAIL:
            # Black and white alone is more likely a mask, unless it is as full as a wafer on which every die fails.
            least = 0 if surely or (dies == PASS).any() else 0.6 * dies.size
            return dies if np.count_nonzero(dies) > least else None
    return None


def read_maps(path: Path, start: bytes) -> dict[str, np.ndarray] | None:
    """The maps in a table or an exchange file, by wafer. None if its first bytes show it to be none of these.

    A die that was not inspected counts as absent. A map from an exchange file is rotated to have its notch down.
    """
    start = start.lstrip(b"\xef\xbb\xbf \r\n")
    if path.suffix.lower() in (".csv", ".tsv"):
        return {"": _table(path)}
    formats = (
        ((b"<",), "a G85 map", _read_g85),
        ((b"FileVersion", b"Record "), "a KLARF file", _read_klarf),
        ((b"DEVICE:",), "a SINF map", _read_sinf),
    )
    if not (matching := [(name, read) for prefixes, name, read in formats if start.startswith(prefixes)]):
        return None
    ((format_name, read),) = matching
    maps: dict[str, np.ndarray] = {}
    with reading(path, format_name):
        for name, dies, notch_turns in read(path):
            maps[f"{name}#{len(maps) + 1}" if name in maps else name] = np.rot90(dies, notch_turns).copy()
    if not maps or not all(each.any() for each in maps.values()):
        raise WafertoolError(f"{path}: holds no map of inspected dies.")
    return maps


def _placed(path: Path, places: np.ndarray, states: np.ndarray) -> np.ndarray:
    """From whole numbers x and y, with y up."""
    if not np.any(states) or np.ptp(places, axis=0).max() >= MAX_SIDE:
        raise WafertoolError(f"{path}: a map needs an inspected die, and at most {MAX_SIDE:,} dies a side.")
    x, y = (places - places.min(axis=0)).astype(int).T
    dies = np.zeros((y.max() + 1, x.max() + 1), np.uint8)
    np.maximum.at(dies, (y.max() - y, x), states.astype(np.uint8))
    return dies


def _table(path: Path) -> np.ndarray:
    table = Table.read(path, ("x_um", "y_um", "verdict"))
    states = {"not-inspected": NO_DIE, "pass": PASS, "fail": FAIL}
    verdicts = np.array([states[each] for each in table.choices("verdict", list(states))])
    if not len(table):
        raise WafertoolError(f"{path}: has a header and no dies.")
    if {"row", "col"} <= set(table.columns):
        return _placed(path, table.numbers("col", "row") * (1, -1), verdicts)
    names = (
        [re.fullmatch(r"X(-?\d+)Y(-?\d+)(\.\d+)?", name) for name in table.texts("die")]
        if "die" in table.columns
        else []
    )
    if names and all(names):  # the grid indices, which are exact also for dies of mixed sizes
        return _placed(path, np.array([name.group(1, 2) for name in names if name], int), verdicts)
    places = table.numbers("x_um", "y_um")
    for column in places.T:
        gaps = np.diff(np.unique(column.round()))
        column[:] = np.rint((column - column[:1]) / (np.median(gaps[gaps > 0.2 * gaps.mean()]) if len(gaps) else 1))
    return _placed(path, places, verdicts)


def _read_klarf(path: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yield each wafer's name, its map, and the clockwise quarter turns from the bottom to its notch."""
    for wafer in read_klarf(path.read_bytes().removeprefix(b"\xef\xbb\xbf").decode("latin-1")):
        inspected, failed = wafer.get_dies()
        states = np.array([FAIL if die in failed else PASS for die in inspected])
        yield wafer.name, _placed(path, np.array(list(inspected)), states), wafer.get_notch_turns()


def _read_g85(path: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    root = ElementTree.parse(path).getroot()
    for number, wafer in enumerate(root.findall(".//{*}Map") or [root], 1):
        for device in wafer.findall("{*}Device"):
            bin_type = device.get("BinType", "ASCII").lower()
            if bin_type not in _G85_BIN_TYPES:
                raise ValueError(f"its BinType {bin_type!r} is none of {', '.join(_G85_BIN_TYPES)}")
            width, base = _G85_BIN_TYPES[bin_type]
            states = {
                _parse_bin(each.attrib["BinCode"], base): _get_g85_state(each) for each in device.findall("{*}Bin")
            }
            if "NullBin" in device.attrib:
                states[_parse_bin(device.attrib["NullBin"], base)] = NO_DIE
            column_count = int(device.get("Columns", 0))
            rows = [_split_g85_row(row.text or "", width, column_count) for row in device.findall(".//{*}Row")]
            _check_shape(rows, int(device.get("Rows", len(rows))), column_count or len(rows[0]))
            dies = np.array([[states.get(_parse_bin(code, base), FAIL) for code in row] for row in rows], np.uint8)
            name = wafer.get("SubstrateId") or wafer.get("WaferId") or str(number)
            yield name, dies, count_quarter_turns(device.get("Orientation") or "0")


def _get_g85_state(element: ElementTree.Element) -> int:
    quality = element.get("BinQuality", "").lower()
    if element.get("BinDescription") == "not-inspected" or quality in ("null", "skip", "nottested", "untested"):
        return NO_DIE
    return PASS if quality == "pass" else FAIL


def _parse_bin(code: str, base: int | None) -> int | str:
    """Numeric codes are compared by value, since `1` in a Bin element is `001` in a row."""
    return int(code, base) if base else code


def _split_g85_row(text: str, width: int, column_count: int) -> list[str]:
    """Split a row whose codes are separated by spaces, or are concatenated at a fixed width."""
    if width == 1 and len(text) == column_count:  # a space may be the null bin
        return list(text)
    if len(codes := text.split()) > 1 or column_count == 1:
        return codes
    text = text.strip()
    width = len(text) // column_count if column_count and text and not len(text) % column_count else width
    return [text[start : start + width] for start in range(0, len(text), width)]


def _check_shape(rows: Sequence[Sequence[str]], row_count: int, column_count: int) -> None:
    if (lengths := sorted({len(row) for row in rows})) != [column_count] or len(rows) != row_count:
        raise ValueError(
            f"it declares {row_count} rows of {column_count} dies, "
            f"and has {len(rows)} rows of {' or '.join(map(str, lengths)) or 0}"
        )


def _read_sinf(path: Path) -> Iterator[tuple[str, np.ndarray, int]]:
    records = [line.partition(":")[::2] for line in path.read_text("latin-1").splitlines()]
    header = {key.strip(): value.strip() for key, value in records}
    rows = [value.upper().split() for key, value in records if key.strip() == "RowData"]
    _check_shape(rows, int(header["ROWCT"]), int(header["COLCT"]))
    good_bins = header.get("BCEQU", "").upper().replace(",", " ").split() or [f"{code:02X}" for code in range(11)]
    states = dict.fromkeys(good_bins, PASS) | {"__": NO_DIE, "@@": NO_DIE}
    dies = np.array([[states.get(code, FAIL) for code in row] for row in rows], np.uint8)
    yield header.get("WAFER", ""), dies, (count_quarter_turns(header.get("FNLOC") or "180") + 2) % 4
