"""OASIS reader. A record that could hold geometry is either interpreted or reported, never skipped."""

import zlib

import numpy as np

from wafertool.layout import oasis_records as oas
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

MAGIC = b"%SEMI-OASIS\r\n"
END_RECORD_BYTES = 256
# Each CTRAPEZOID type as a TRAPEZOID: whether it is vertical, then delta a and b in units of its thickness.
CTRAPEZOIDS = np.array(
    [
        *[(0, 0, -1), (0, 0, 1), (0, 1, 0), (0, -1, 0), (0, 1, -1), (0, -1, 1), (0, 1, 1), (0, -1, -1)],
        *[(1, 0, 1), (1, 0, -1), (1, -1, 0), (1, 1, 0), (1, -1, 1), (1, 1, -1), (1, -1, -1), (1, 1, 1)],
        *[(0, 0, -1), (0, 0, 1), (0, 1, 0), (0, -1, 0), (0, 1, -1), (0, -1, 1), (1, -1, 1), (1, 1, -1)],
        *[(0, 0, 0), (0, 0, 0)],
    ]
)


def parse_oasis(data: bytes, max_inflated_bytes: int) -> Library:
    """Return the library in `data`, or raise ValueError with the cause."""
    units_per_um, rows, pool, lattices = _decode_file(data, max_inflated_bytes)
    if not 0 < units_per_um < np.inf:
        raise ValueError("it needs a START record with a positive database unit")
    record = rows[:, oas.RECORD]
    is_cell = np.isin(record, (oas.CELL, oas.CELL_NUMBERED))
    cell = np.cumsum(is_cell) - 1
    if (cell[record >= oas.PLACEMENT] < 0).any():
        raise ValueError("an element precedes the first CELL record")

    def select_rows(*record_types: int) -> tuple[np.ndarray, np.ndarray]:
        is_selected = np.isin(record, record_types)
        return rows[is_selected], cell[is_selected]

    placements, parents = select_rows(oas.PLACEMENT, oas.PLACEMENT_SCALED)
    name_rows = select_rows(oas.CELLNAME, oas.CELLNAME_NUMBERED)[0]
    names, children = _resolve_names(name_rows, rows[is_cell], placements, pool)
    is_mirrored = placements[:, oas.INFO] % 2 == 1
    origin = placements[:, [oas.X, oas.Y]]
    matrix = build_matrices(origin, placements[:, oas.MAGNIFICATION], placements[:, oas.ANGLE], is_mirrored)
    references = References(parents, children, matrix, _get_repetitions(placements, 0x08))
    trapezoid_types = oas.RECTANGLE, oas.TRAPEZOID, oas.TRAPEZOID_A, oas.TRAPEZOID_B, oas.CTRAPEZOID
    polygons = [
        _read_point_lists(*select_rows(oas.POLYGON), pool, oas.POLYGON_POINTS),
        _read_trapezoids(*select_rows(*trapezoid_types)),
        _read_paths(*select_rows(oas.PATH), pool),
        _read_circles(*select_rows(oas.CIRCLE)),
    ]
    return Library(1 / units_per_um, names, int(is_cell.sum()), Shapes.concatenate(polygons), references, lattices)


def _decode_file(data: bytes, max_inflated_bytes: int) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """Return the database units per µm, and the rows, the pool and the lattices of `decode_records`."""
    state = np.zeros(oas.STATE_SIZE)
    state[: oas.COLUMN_COUNT], state[oas.LATTICE_BASE] = np.nan, 1
    parts = [[np.empty(0), np.empty(0), np.array(SINGLE_COPY)]]

    def decode(buffer: np.ndarray, position: np.ndarray, *allowed_types: int) -> int:
        record, *arrays = oas.decode_records(buffer, position, state)
        parts.append(arrays)
        if record not in (oas.PAD, *allowed_types):
            name = {oas.XELEMENT: " (XELEMENT)", oas.XGEOMETRY: " (XGEOMETRY)"}.get(record, "")
            raise ValueError(f"unsupported record type {record}{name}")
        return record

    octets, cursor, inflated_bytes = np.frombuffer(data, np.uint8), np.array([len(MAGIC)]), 0
    while (record := decode(octets, cursor, oas.CBLOCK, oas.END)) == oas.CBLOCK:
        method, size, compressed_size = (oas.read_unsigned(octets, cursor) for _ in range(3))
        if (inflated_bytes := inflated_bytes + size) > max_inflated_bytes:
            raise ValueError(f"it decompresses to over {max_inflated_bytes >> 30} GiB")
        if method != 0 or min(size, compressed_size) < 0:
            raise ValueError(f"the CBLOCK before byte {cursor[0]:,} has an invalid header")
        start, cursor[0] = cursor[0], cursor[0] + min(compressed_size, len(data))
        block = zlib.decompressobj(-zlib.MAX_WBITS).decompress(data[start : cursor[0]], size + 1)
        if len(block) != size:
            raise ValueError(oas.TRUNCATED)
        decode(np.frombuffer(block, np.uint8), np.array([0]))
    if record != oas.END or len(data) - cursor[0] != END_RECORD_BYTES - 1:
        raise ValueError(oas.TRUNCATED)
    rows, pool, lattices = map(np.concatenate, zip(*parts, strict=True))
    return float(state[oas.UNITS_PER_UM]), rows.reshape(-1, oas.COLUMN_COUNT), pool, lattices.reshape(-1, 8)


def _get_modal(rows: np.ndarray, *columns: int) -> np.ndarray:
    """Return these columns, shaped (columns, rows), provided that earlier records have set them."""
    values = rows[:, columns]
    if np.isnan(values).any():
        record = rows[np.isnan(values).any(axis=1).argmax(), oas.RECORD]
        raise ValueError(f"a record of type {record:g} uses an undefined modal variable")
    return values.T


def _get_repetitions(rows: np.ndarray, info_mask: int) -> np.ndarray:
    repetition = np.tile(NO_REPETITION, (len(rows), 1))
    is_repeated = rows[:, oas.INFO].astype(np.int64) & info_mask > 0
    repetition[is_repeated] = _get_modal(rows[is_repeated], oas.REPETITION_START, oas.REPETITION_STOP).T
    return repetition


def _resolve_names(
    name_rows: np.ndarray, cell_rows: np.ndarray, placement_rows: np.ndarray, pool: np.ndarray
) -> tuple[list[str], np.ndarray]:
    """Return the result of `index_cell_names` for the cells and the placements."""
    numbered: dict[int, bytes] = {}

    def get_names(cell_ids: np.ndarray) -> list[bytes]:
        names = []
        for cell_id in cell_ids.astype(np.int64).tolist():
            if cell_id < 0:
                names.append(pool[-cell_id : -cell_id + int(pool[~cell_id])].astype(np.uint8).tobytes())
            elif cell_id in numbered:
                names.append(numbered[cell_id])
            else:
                raise ValueError(f"the cell number {cell_id} has no CELLNAME record")
        return names

    is_implicit = np.isnan(name_rows[:, oas.NUMBER])
    numbers = np.where(is_implicit, np.cumsum(is_implicit) - 1, name_rows[:, oas.NUMBER])
    numbered.update(zip(map(int, numbers), get_names(name_rows[:, oas.CELL_ID]), strict=True))
    if len(numbered) < len(numbers):
        raise ValueError("two CELLNAME records have the same number")
    child_ids, inverse = np.unique(_get_modal(placement_rows, oas.CELL_ID)[0], return_inverse=True)
    names, children = index_cell_names(get_names(cell_rows[:, oas.CELL_ID]), get_names(child_ids))
    return names, children[inverse]


def _build_shapes(rows: np.ndarray, cell: np.ndarray, point_count: np.ndarray, relative_points: np.ndarray) -> Shapes:
    layer_numbers = _get_modal(rows, oas.LAYER, oas.DATATYPE)
    if not ((layer_numbers >= 0) & (layer_numbers < 2**31)).all():
        raise ValueError("a layer or datatype number has over 31 bits")
    points = np.ascontiguousarray(relative_points + np.repeat(rows[:, [oas.X, oas.Y]], point_count, axis=0))
    return Shapes(
        cell, encode_layer(*layer_numbers.astype(np.int64)), _get_repetitions(rows, 0x04), point_count, points
    )


def _read_point_lists(rows: np.ndarray, cell: np.ndarray, pool: np.ndarray, column: int) -> Shapes:
    offset = _get_modal(rows, column)[0].astype(np.int64)
    point_count = pool[offset].astype(np.int64)
    return _build_shapes(rows, cell, point_count, pool[expand_ranges(offset + 1, 2 * point_count)].reshape(-1, 2))


def _read_paths(rows: np.ndarray, cell: np.ndarray, pool: np.ndarray) -> Shapes:
    half_width, *extensions = _get_modal(rows, oas.HALF_WIDTH, oas.START_EXTENSION, oas.END_EXTENSION)
    paths = _read_point_lists(rows, cell, pool, oas.PATH_POINTS)
    return outline_paths(paths, half_width, np.column_stack(extensions), np.zeros(len(rows), bool))


def _read_circles(rows: np.ndarray, cell: np.ndarray) -> Shapes:
    (radius,) = _get_modal(rows, oas.RADIUS)
    centres = _build_shapes(rows, cell, np.ones(len(rows), np.int64), np.zeros((len(rows), 2)))
    return outline_paths(centres, radius, np.column_stack([radius, radius]), np.ones(len(rows), bool))


def _read_trapezoids(rows: np.ndarray, cell: np.ndarray) -> Shapes:
    """Convert RECTANGLE, TRAPEZOID and CTRAPEZOID rows."""
    width, height, delta_a, delta_b = _get_modal(rows, oas.WIDTH, oas.HEIGHT, oas.DELTA_A, oas.DELTA_B)
    is_vertical, is_compact = rows[:, oas.INFO] >= 0x80, rows[:, oas.RECORD] == oas.CTRAPEZOID
    (shape_type,) = _get_modal(rows[is_compact], oas.CTRAPEZOID_TYPE)
    if not np.isin(shape_type, range(len(CTRAPEZOIDS))).all():
        raise ValueError("a CTRAPEZOID has an unknown type")
    is_vertical[is_compact], factor_a, factor_b = CTRAPEZOIDS[shape_type.astype(int)].T
    length, thickness = np.where(is_vertical, [height, width], [width, height])
    delta_a[is_compact], delta_b[is_compact] = factor_a * thickness[is_compact], factor_b * thickness[is_compact]
    # The deltas are measured at the top side of a horizontal trapezoid, and at the left side of a vertical one.
    measured_side = delta_a.clip(min=0), length + delta_b.clip(max=0)
    opposite_side = length - delta_b.clip(min=0), -delta_a.clip(max=0)
    if ((measured_side[0] > measured_side[1]) | (opposite_side[1] > opposite_side[0])).any():
        raise ValueError("a TRAPEZOID or CTRAPEZOID is too short for its slanted sides")
    along = np.column_stack([*measured_side, *opposite_side])
    across = thickness[:, None] * np.where(is_vertical[:, None], [0, 0, 1, 1], [1, 1, 0, 0])
    points = np.where(is_vertical[:, None, None], np.dstack([across, along]), np.dstack([along, across]))
    return _build_shapes(rows, cell, np.full(len(rows), 4), points.reshape(-1, 2))
