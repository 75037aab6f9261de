"""Decoding of OASIS (SEMI P39) records into rows of modal variables."""

import math

import numpy as np

from wafertool.compute.jit import compiled

PAD, START, END, CELLNAME, CELLNAME_NUMBERED = range(5)
LAYERNAME, TEXT_LAYERNAME, CELL_NUMBERED, CELL, XYABSOLUTE, XYRELATIVE, PLACEMENT, PLACEMENT_SCALED = range(11, 19)
TEXT, RECTANGLE, POLYGON, PATH, TRAPEZOID, TRAPEZOID_A, TRAPEZOID_B, CTRAPEZOID, CIRCLE = range(19, 28)
PROPERTY, PROPERTY_REPEATED, XNAME, XNAME_NUMBERED, XELEMENT, XGEOMETRY, CBLOCK = range(28, 35)

# Columns of a row. The first two describe the record, and NaN marks an undefined modal variable.
RECORD, INFO, X, Y, LAYER, DATATYPE, REPETITION_START, REPETITION_STOP, WIDTH, HEIGHT = range(10)
DELTA_A, DELTA_B, CTRAPEZOID_TYPE, RADIUS, HALF_WIDTH, START_EXTENSION, END_EXTENSION = range(10, 17)
POLYGON_POINTS, PATH_POINTS = range(17, 19)  # pool offsets of: the point count, then x and y of each point
CELL_ID = 19  # a reference number, or ~offset in the pool of: the length, then the bytes of a name
MAGNIFICATION, ANGLE, NUMBER = range(20, 23)
COLUMN_COUNT = 23
# Further state, which rows do not need.
PLACEMENT_X, GEOMETRY_X, TEXT_X, IS_RELATIVE, UNITS_PER_UM, POOL_BASE, LATTICE_BASE = 23, 25, 27, 29, 30, 31, 32
STATE_SIZE = 33

DIRECTIONS = np.array([1, 1j, -1, -1j, 1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j])
TRUNCATED = "it is truncated or corrupt"


@compiled
def decode_records(
    data: np.ndarray, cursor: np.ndarray, state: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray, np.ndarray]:
    """Decode from `cursor[0]` to the end of `data`, or through the type of a record that the caller must handle.

    Return that type (PAD at the end), then the rows, the pool and the lattices, all flat. The pool and the lattices
    continue those of earlier calls with this `state`.
    """
    rows, pool, lattices = [0.0][:0], [0.0][:0], [0.0][:0]
    pending = PAD
    while cursor[0] < len(data):
        record = read_unsigned(data, cursor)
        if record < 0 or record == END or record >= XELEMENT:
            pending = record
            break
        state[RECORD] = record
        if PLACEMENT <= record <= CIRCLE:
            _read_element(data, cursor, state, pool, lattices, record)
        elif record in (CELLNAME, CELLNAME_NUMBERED, CELL, CELL_NUMBERED):
            state[CELL_ID] = _read_cell_id(data, cursor, state, pool, record == CELL_NUMBERED)
            state[NUMBER] = read_unsigned(data, cursor) if record == CELLNAME_NUMBERED else math.nan
        else:
            _read_metadata(data, cursor, state, record)
            continue
        if record != TEXT:
            for column in range(COLUMN_COUNT):
                rows.append(state[column])
        if record < PLACEMENT:
            for column in range(UNITS_PER_UM):
                state[column] = math.nan if column < COLUMN_COUNT else 0.0
    state[POOL_BASE] += len(pool)
    state[LATTICE_BASE] += len(lattices) // 8
    return pending, np.array(rows), np.array(pool), np.array(lattices)


@compiled
def _read_element(
    data: np.ndarray, cursor: np.ndarray, state: np.ndarray, pool: list[float], lattices: list[float], record: int
) -> None:
    state[INFO] = info = _read_byte(data, cursor)
    if record == TEXT:
        if info & 0x40:
            _skip_name(data, cursor, info & 0x20)
        for _ in range((info & 1) + (info >> 1 & 1)):
            read_unsigned(data, cursor)
        position = TEXT_X
    elif record < TEXT:
        if info & 0x80:
            state[CELL_ID] = _read_cell_id(data, cursor, state, pool, info & 0x40 > 0)
        state[MAGNIFICATION], state[ANGLE] = 1.0, 90.0 * (info >> 1 & 3)
        if record == PLACEMENT_SCALED:
            state[MAGNIFICATION] = _read_real(data, cursor, read_unsigned(data, cursor)) if info & 4 else 1.0
            state[ANGLE] = _read_real(data, cursor, read_unsigned(data, cursor)) if info & 2 else 0.0
        position, info = PLACEMENT_X, info >> 1  # its X, Y and R bits are one higher than in other elements
    else:
        _read_geometry(data, cursor, state, pool, record, info)
        position = GEOMETRY_X
    for axis in range(2):
        if info & 0x10 >> axis:
            state[position + axis] = _read_signed(data, cursor) + state[IS_RELATIVE] * state[position + axis]
        state[X + axis] = state[position + axis]
    repetition_type = read_unsigned(data, cursor) if info & 4 else 0
    if repetition_type:  # type 0 reuses the modal repetition
        state[REPETITION_START] = state[LATTICE_BASE] + len(lattices) // 8
        _read_repetition(data, cursor, lattices, repetition_type)
        state[REPETITION_STOP] = state[LATTICE_BASE] + len(lattices) // 8


@compiled
def _read_geometry(
    data: np.ndarray, cursor: np.ndarray, state: np.ndarray, pool: list[float], record: int, info: int
) -> None:
    """Read the fields of a shape that precede its position."""
    if info & 1:
        state[LAYER] = read_unsigned(data, cursor)
    if info & 2:
        state[DATATYPE] = read_unsigned(data, cursor)
    if record == CTRAPEZOID and info & 0x80:
        state[CTRAPEZOID_TYPE] = read_unsigned(data, cursor)
    if info & 0x40 and record not in (POLYGON, CIRCLE):
        state[HALF_WIDTH if record == PATH else WIDTH] = read_unsigned(data, cursor)
    if record == PATH and info & 0x80:
        schemes = read_unsigned(data, cursor)
        for column, scheme in ((START_EXTENSION, schemes >> 2 & 3), (END_EXTENSION, schemes & 3)):
            if scheme:
                state[column] = _read_signed(data, cursor) if scheme == 3 else state[HALF_WIDTH] if scheme == 2 else 0
    if info & 0x20 and record in (POLYGON, PATH):
        state[POLYGON_POINTS if record == POLYGON else PATH_POINTS] = state[POOL_BASE] + len(pool)
        _read_points(data, cursor, pool, record == POLYGON)
    elif info & 0x20:
        state[RADIUS if record == CIRCLE else HEIGHT] = read_unsigned(data, cursor)
    state[DELTA_A] = _read_signed(data, cursor) if record in (TRAPEZOID, TRAPEZOID_A) else 0
    state[DELTA_B] = _read_signed(data, cursor) if record in (TRAPEZOID, TRAPEZOID_B) else 0
    # A dimension that the shape implies becomes modal too.
    shape_type = state[CTRAPEZOID_TYPE] if record == CTRAPEZOID else -1.0
    if (record == RECTANGLE and info & 0x80) or 16 <= shape_type <= 19 or shape_type == 25:
        state[HEIGHT] = state[WIDTH]
    elif 20 <= shape_type <= 21:
        state[WIDTH] = 2 * state[HEIGHT]
    elif 22 <= shape_type <= 23:
        state[HEIGHT] = 2 * state[WIDTH]


@compiled
def _read_points(data: np.ndarray, cursor: np.ndarray, pool: list[float], is_polygon: bool) -> None:
    list_type, count = read_unsigned(data, cursor), _read_length(data, cursor)
    if not 0 <= list_type <= 5:
        raise ValueError("a point list has an unknown type")
    has_implicit_point = is_polygon and list_type < 2
    pool.append(count + 1.0 + has_implicit_point)
    point = delta = 0j
    for i in range(-1, count + has_implicit_point):
        is_vertical = (i + list_type) % 2
        if i < 0:
            pass  # the first point is the origin
        elif i == count:
            delta = complex(0, -point.imag) if is_vertical else complex(-point.real, 0)
        elif list_type < 2:
            delta = _read_signed(data, cursor) * DIRECTIONS[is_vertical]
        elif list_type < 4:
            value = read_unsigned(data, cursor)
            delta = (value >> list_type) * DIRECTIONS[value & (1 << list_type) - 1]
        else:
            delta = _read_displacement(data, cursor) + (delta if list_type == 5 else 0j)
        point += delta
        pool.append(point.real)
        pool.append(point.imag)


@compiled
def _read_repetition(data: np.ndarray, cursor: np.ndarray, lattices: list[float], repetition_type: int) -> None:
    if not 1 <= repetition_type <= 11:
        raise ValueError("a repetition has an unknown type")
    column_count = read_unsigned(data, cursor) + 2
    row_count = read_unsigned(data, cursor) + 2 if repetition_type in (1, 8) else 1
    if min(column_count, row_count) < 1:
        raise ValueError("a repetition count overflows")
    grid = read_unsigned(data, cursor) if repetition_type in (5, 7, 11) else 1
    axis = 1j if repetition_type in (3, 6, 7) else 1 + 0j
    is_regular, offset = repetition_type in (1, 2, 3, 8, 9), 0j
    if not is_regular:
        _append_lattice(lattices, offset, 0j, 0j, 1.0, 1.0)
    for _ in range(1 if is_regular else column_count - 1):
        step = _read_displacement(data, cursor) if repetition_type >= 8 else read_unsigned(data, cursor) * axis
        if is_regular:
            row_step = 0j
            if row_count > 1:
                row_step = (
                    _read_displacement(data, cursor) if repetition_type == 8 else read_unsigned(data, cursor) * 1j
                )
            _append_lattice(lattices, offset, step, row_step, float(column_count), float(row_count))
        else:
            offset += grid * step
            _append_lattice(lattices, offset, 0j, 0j, 1.0, 1.0)


@compiled
def _append_lattice(
    lattices: list[float], offset: complex, column_step: complex, row_step: complex, columns: float, rows: float
) -> None:
    for pair in (offset, column_step, row_step, complex(columns, rows)):
        lattices.append(pair.real)
        lattices.append(pair.imag)


@compiled
def _read_metadata(data: np.ndarray, cursor: np.ndarray, state: np.ndarray, record: int) -> None:
    """Read a record that yields no row."""
    if record in (XYABSOLUTE, XYRELATIVE):
        state[IS_RELATIVE] = record - XYABSOLUTE
    elif record == PROPERTY:
        _skip_property(data, cursor)
    elif record not in (PAD, PROPERTY_REPEATED):
        if record >= XNAME:
            read_unsigned(data, cursor)
        _skip_string(data, cursor)
        if record == START:
            state[UNITS_PER_UM] = _read_real(data, cursor, read_unsigned(data, cursor))
            for _ in range(0 if read_unsigned(data, cursor) else 12):  # table offsets
                read_unsigned(data, cursor)
        elif record in (LAYERNAME, TEXT_LAYERNAME):
            for _ in range(2):
                interval_type = read_unsigned(data, cursor)
                for _ in range((interval_type > 0) + (interval_type == 4)):
                    read_unsigned(data, cursor)
        elif record in (6, 8, 10, XNAME_NUMBERED):  # names with a reference number
            read_unsigned(data, cursor)


@compiled
def _skip_property(data: np.ndarray, cursor: np.ndarray) -> None:
    info = _read_byte(data, cursor)
    if info & 4:
        _skip_name(data, cursor, info & 2)
    if info & 8:  # the previous values apply
        return
    for _ in range(read_unsigned(data, cursor) if info >> 4 == 15 else info >> 4):
        value_type = read_unsigned(data, cursor)
        if value_type < 8:
            _read_real(data, cursor, value_type)
        elif 10 <= value_type <= 12:
            _skip_string(data, cursor)
        elif value_type <= 15:
            read_unsigned(data, cursor)
        else:
            raise ValueError("a property value has an unknown type")


@compiled
def _read_cell_id(data: np.ndarray, cursor: np.ndarray, state: np.ndarray, pool: list[float], is_number: bool) -> float:
    if is_number:
        return float(read_unsigned(data, cursor) & (1 << 53) - 1)
    offset, length = state[POOL_BASE] + len(pool), _read_length(data, cursor)
    pool.append(float(length))
    for _ in range(length):
        pool.append(float(_read_byte(data, cursor)))
    return -1 - offset


@compiled
def _skip_name(data: np.ndarray, cursor: np.ndarray, is_number: int) -> None:
    if is_number:
        read_unsigned(data, cursor)
    else:
        _skip_string(data, cursor)


@compiled
def _skip_string(data: np.ndarray, cursor: np.ndarray) -> None:
    length = _read_length(data, cursor)
    cursor[0] += length


@compiled
def _read_length(data: np.ndarray, cursor: np.ndarray) -> int:
    """Read the count of the items that follow, each of at least one byte."""
    length = read_unsigned(data, cursor)
    if not 0 <= length <= len(data) - cursor[0]:
        raise ValueError(TRUNCATED)
    return length


@compiled
def _read_real(data: np.ndarray, cursor: np.ndarray, real_type: int) -> float:
    if not 0 <= real_type <= 7:
        raise ValueError("a real number has an unknown type")
    if real_type < 6:
        numerator = 1 if real_type in (2, 3) else read_unsigned(data, cursor)
        denominator = 1 if real_type < 2 else read_unsigned(data, cursor)
        return (-1.0 if real_type % 2 else 1.0) * numerator / denominator
    bits = 0
    for i in range(4 if real_type == 6 else 8):
        bits |= _read_byte(data, cursor) << 8 * i
    return float(np.int32(bits).view(np.float32)) if real_type == 6 else float(np.int64(bits).view(np.float64))


@compiled
def _read_displacement(data: np.ndarray, cursor: np.ndarray) -> complex:
    """Read a g-delta."""
    value = read_unsigned(data, cursor)
    if value & 1:
        return complex(-(value >> 2) if value & 2 else value >> 2, _read_signed(data, cursor))
    return (value >> 4) * DIRECTIONS[value >> 1 & 7]


@compiled
def _read_signed(data: np.ndarray, cursor: np.ndarray) -> int:
    value = read_unsigned(data, cursor)
    return -(value >> 1) if value & 1 else value >> 1


@compiled
def read_unsigned(data: np.ndarray, cursor: np.ndarray) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = _read_byte(data, cursor)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("an integer has over 64 bits")


@compiled
def _read_byte(data: np.ndarray, cursor: np.ndarray) -> int:
    if cursor[0] >= len(data):
        raise ValueError(TRUNCATED)
    cursor[0] += 1
    return np.int64(data[cursor[0] - 1])  # type: ignore[return-value]
