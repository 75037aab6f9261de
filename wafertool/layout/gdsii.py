"""GDSII reader. A record that could hold geometry is either interpreted or reported, never skipped."""

from enum import IntEnum

import numpy as np
from numpy.typing import ArrayLike

from wafertool.compute.jit import compiled
from wafertool.layout.elements import (
    NO_REPETITION,
    SINGLE_COPY,
    Library,
    References,
    Shapes,
    build_matrices,
    encode_layer,
    expand_ranges,
    index_cell_names,
)
from wafertool.layout.paths import outline_paths


class Record(IntEnum):
    UNITS = 0x03
    ENDLIB = 0x04
    BGNSTR = 0x05
    STRNAME = 0x06
    ENDSTR = 0x07
    BOUNDARY = 0x08
    PATH = 0x09
    SREF = 0x0A
    AREF = 0x0B
    TEXT = 0x0C
    LAYER = 0x0D
    DATATYPE = 0x0E
    WIDTH = 0x0F
    XY = 0x10
    ENDEL = 0x11
    SNAME = 0x12
    COLROW = 0x13
    NODE = 0x15
    STRANS = 0x1A
    MAG = 0x1B
    ANGLE = 0x1C
    PATHTYPE = 0x21
    BOX = 0x2D
    BOXTYPE = 0x2E
    BGNEXTN = 0x30
    ENDEXTN = 0x31


LAST_STANDARD_RECORD = 0x3B  # those that `Record` omits are headers, properties and text attributes
ELEMENT_RECORDS = (Record.BOUNDARY, Record.PATH, Record.SREF, Record.AREF, Record.TEXT, Record.NODE, Record.BOX)
FLUSH_ENDS, ROUND_ENDS, SQUARE_ENDS, CUSTOM_ENDS = 0, 1, 2, 4
MIRROR_FLAG = 0x8000


def parse_gdsii(data: bytes) -> Library:
    """Return the library in `data`, or raise ValueError with the cause."""
    records = _Records(data)
    units = records.read_values(records.find(Record.UNITS), ">u8", 2)
    if len(units) != 1 or not (unit_m := float(_decode_reals(units)[0, 1])) > 0:
        raise ValueError("it needs one UNITS record with a positive database unit")
    cell_starts = records.find(Record.BGNSTR)
    if not np.array_equal(cell_starts + 1, records.find(Record.STRNAME)):
        raise ValueError("a cell has no STRNAME record, or several")
    elements = _Elements(records)
    reference_indices = elements.find(Record.SREF, Record.AREF)
    names, children = index_cell_names(
        records.read_strings(cell_starts + 1), records.read_strings(elements.require(reference_indices, Record.SNAME))
    )
    references, lattices = _read_references(elements, reference_indices, children)
    polygons = Shapes.concatenate([_read_boundaries(elements), _read_boxes(elements), _read_paths(elements)])
    return Library(float(f"{unit_m * 1e6:.14g}"), names, len(cell_starts), polygons, references, lattices)


class _Records:
    """The position, type and payload size of every record up to ENDLIB."""

    def __init__(self, data: bytes) -> None:
        self.data, octets = data, np.frombuffer(data, np.uint8)
        offsets = np.empty(len(data) // 4 + 1, np.int64)
        count = _find_record_offsets(octets, offsets)
        self.offset, self.size = offsets[:count], np.diff(offsets[: count + 1]) - 4
        self.type = octets[2:][self.offset]
        if (is_unknown := self.type > LAST_STANDARD_RECORD).any():
            index = is_unknown.argmax()
            raise ValueError(f"unsupported record type 0x{self.type[index]:02X} at byte {self.offset[index]:,}")
        if not count or self.type[-1] != Record.ENDLIB:
            raise ValueError(f"it is truncated or corrupt at byte {offsets[count]:,}")

    def find(self, *record_types: Record) -> np.ndarray:
        return np.flatnonzero(np.logical_or.reduce([self.type == int(value) for value in record_types]))

    def check(self, indices: np.ndarray, is_valid: np.ndarray, problem: str) -> None:
        """Raise for the first of the records at `indices` that is not valid."""
        if not is_valid.all():
            index = indices[is_valid.argmin()]
            raise ValueError(f"the {Record(self.type[index]).name} record at byte {self.offset[index]:,} {problem}")

    def gather(self, offsets: np.ndarray, dtype: str, count: int) -> np.ndarray:
        """Return `count` consecutive values at each byte offset, shaped (offsets, count)."""
        size = np.dtype(dtype).itemsize * count
        windows = np.ndarray(max(0, len(self.data) - size + 1), f"V{size}", self.data, strides=(1,))
        return windows[offsets].view(dtype).reshape(-1, count)

    def read_values(self, indices: np.ndarray, dtype: str, count: int = 1) -> np.ndarray:
        self.check(indices, self.size[indices] == np.dtype(dtype).itemsize * count, "has the wrong length")
        return self.gather(self.offset[indices] + 4, dtype, count)

    def read_strings(self, indices: np.ndarray) -> list[bytes]:
        spans = zip((self.offset[indices] + 4).tolist(), self.size[indices].tolist(), strict=True)
        return [self.data[start : start + size].partition(b"\0")[0] for start, size in spans]


class _Elements:
    """The records grouped into elements."""

    def __init__(self, records: _Records) -> None:
        self.records, self.start = records, records.find(*ELEMENT_RECORDS)
        self.type = records.type[self.start]
        self.stop = self._match_brackets(self.start, Record.ENDEL)
        cell_starts = records.find(Record.BGNSTR)
        cell_stops = self._match_brackets(cell_starts, Record.ENDSTR)
        self.cell = np.searchsorted(cell_starts, self.start) - 1
        records.check(self.start, self.stop < np.append(cell_stops, -1)[self.cell], "is outside a cell")
        record_counts = np.diff(self.start, prepend=0, append=len(records.type))
        self._owner = np.repeat(np.arange(-1, len(self.start)), record_counts)

        xy_indices, owners = self._find_fields(Record.XY)
        records.check(xy_indices, records.size[xy_indices] % 8 == 0, "has the wrong length")
        counts = records.size[xy_indices] // 8
        # A long polygon or path continues over several XY records.
        self.point_count = np.bincount(owners, counts, len(self.start)).astype(np.int64)
        self.point_start = np.cumsum(self.point_count) - self.point_count
        self.points = records.gather(expand_ranges(records.offset[xy_indices] + 4, counts, 8), ">i4", 2).astype(float)

    def _match_brackets(self, starts: np.ndarray, closing_type: Record) -> np.ndarray:
        """Return the closing record of each opening one."""
        closings, record_count = self.records.find(closing_type), len(self.records.type)
        stops = np.append(closings, record_count)[np.searchsorted(closings, starts)]
        self.records.check(starts, stops < np.append(starts[1:], record_count), f"has no {closing_type.name}")
        return stops

    def _find_fields(self, record_type: Record) -> tuple[np.ndarray, np.ndarray]:
        """Return the records of this type, and the element of each."""
        indices = self.records.find(record_type)
        owners = self._owner[indices]
        self.records.check(indices, indices < np.append(self.stop, -1)[owners], "is outside an element")
        return indices, owners

    def _locate(self, indices: np.ndarray, record_type: Record) -> np.ndarray:
        record_indices, owners = self._find_fields(record_type)
        by_element = np.full(len(self.start), -1)
        by_element[owners] = record_indices
        return by_element[indices]

    def find(self, *element_types: Record) -> np.ndarray:
        return np.flatnonzero(np.isin(self.type, element_types))

    def check(self, indices: np.ndarray, is_valid: np.ndarray, problem: str) -> None:
        self.records.check(self.start[indices], is_valid, problem)

    def require(self, indices: np.ndarray, record_type: Record) -> np.ndarray:
        """Return each element's record of this type."""
        record_indices = self._locate(indices, record_type)
        self.check(indices, record_indices >= 0, f"has no {record_type.name}")
        return record_indices

    def read_optional(self, indices: np.ndarray, record_type: Record, dtype: str, default: ArrayLike = 0) -> np.ndarray:
        """Return each element's value of this type. The dtype ">u8" stands for a GDSII real."""
        record_indices = self._locate(indices, record_type)
        stored = self.records.read_values(record_indices[record_indices >= 0], dtype)[:, 0]
        values = np.full(len(indices), default, float if dtype == ">u8" else np.int64)
        values[record_indices >= 0] = _decode_reals(stored) if dtype == ">u8" else stored
        return values

    def read_shapes(self, indices: np.ndarray, datatype_record: Record, point_count: np.ndarray) -> Shapes:
        """Return the elements with their first `point_count` points."""
        number = self.records.read_values(self.require(indices, Record.LAYER), ">u2")[:, 0].astype(np.int64)
        layer = encode_layer(number, self.read_optional(indices, datatype_record, ">u2"))
        self.check(indices, self.point_count[indices] > 0, "has no points")
        points = self.points.take(expand_ranges(self.point_start[indices], point_count), axis=0)
        return Shapes(self.cell[indices], layer, np.tile(NO_REPETITION, (len(indices), 1)), point_count, points)


def _read_boundaries(elements: _Elements) -> Shapes:
    indices = elements.find(Record.BOUNDARY)
    start, count = elements.point_start[indices], elements.point_count[indices]
    elements.check(indices, count > 0, "has no points")
    vertices = elements.points.view(complex)[:, 0]
    return elements.read_shapes(indices, Record.DATATYPE, count - (vertices[start] == vertices[start + count - 1]))


def _read_boxes(elements: _Elements) -> Shapes:
    indices = elements.find(Record.BOX)
    boxes = elements.read_shapes(indices, Record.BOXTYPE, elements.point_count[indices])
    extents = np.hstack([bound.reduceat(boxes.points, boxes.point_start[:-1]) for bound in (np.minimum, np.maximum)])
    return boxes.replace_points(np.full(len(indices), 4), extents[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 2))


def _read_paths(elements: _Elements) -> Shapes:
    indices = elements.find(Record.PATH)
    end_type = elements.read_optional(indices, Record.PATHTYPE, ">u2")
    is_known = np.isin(end_type, (FLUSH_ENDS, ROUND_ENDS, SQUARE_ENDS, CUSTOM_ENDS))
    elements.check(indices, is_known, "has a PATHTYPE other than 0, 1, 2 and 4")
    width = elements.read_optional(indices, Record.WIDTH, ">i4")
    # As in KLayout, the implied extension keeps the sign of WIDTH, and a stated one applies to every end type.
    implied = np.where(np.isin(end_type, (ROUND_ENDS, SQUARE_ENDS)), np.trunc(width / 2), 0)
    extensions = np.column_stack(
        [elements.read_optional(indices, end, ">i4", default=implied) for end in (Record.BGNEXTN, Record.ENDEXTN)]
    )
    paths = elements.read_shapes(indices, Record.DATATYPE, elements.point_count[indices])
    return outline_paths(paths, np.abs(width) / 2, extensions, end_type == ROUND_ENDS)


def _read_references(elements: _Elements, indices: np.ndarray, children: np.ndarray) -> tuple[References, np.ndarray]:
    """Return the references and their lattices."""
    is_array, start = elements.type[indices] == Record.AREF, elements.point_start[indices]
    elements.check(indices, elements.point_count[indices] == np.where(is_array, 3, 1), "has the wrong point count")
    matrix = build_matrices(
        elements.points[start],
        elements.read_optional(indices, Record.MAG, ">u8", default=1),
        elements.read_optional(indices, Record.ANGLE, ">u8"),
        elements.read_optional(indices, Record.STRANS, ">u2") & MIRROR_FLAG > 0,
    )
    counts = elements.records.read_values(elements.require(indices[is_array], Record.COLROW), ">u2", 2)
    elements.check(indices[is_array], (counts > 0).all(axis=1), "has a column or row count of 0")
    corners = elements.points[start[is_array, None] + np.arange(3)]
    steps = (corners[:, 1:] - corners[:, :1]) / counts[:, :, None]
    lattices = np.hstack([np.zeros((len(counts), 2)), steps.reshape(-1, 4), counts])
    repetition = (np.cumsum(is_array) * is_array)[:, None] + np.array(NO_REPETITION)
    return References(elements.cell[indices], children, matrix, repetition), np.vstack([SINGLE_COPY, lattices])


def _decode_reals(bits: np.ndarray) -> np.ndarray:
    """Convert excess-64, base-16 floating-point numbers."""
    exponent = (bits >> 56 & 0x7F).astype(np.int64)
    return np.where(bits >> 63, -1, 1) * np.ldexp((bits & (1 << 56) - 1).astype(float), 4 * (exponent - 64) - 56)


@compiled
def _find_record_offsets(data: np.ndarray, offsets: np.ndarray) -> int:
    """Fill `offsets`, with one more for the end, up to ENDLIB or an invalid length. Return the record count."""
    count, offset = 0, 0
    while offset + 4 <= len(data):
        length = data[offset] * 256 + data[offset + 1]
        if length < 4 or length % 2 or offset + length > len(data):
            break
        offsets[count] = offset
        count, offset = count + 1, offset + length
        if data[offset - length + 2] == Record.ENDLIB.value:
            break
    offsets[count] = offset
    return count
