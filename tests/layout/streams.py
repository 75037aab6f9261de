"""Byte-level GDSII and OASIS writers, for records that layout libraries do not write."""

import math
import struct
import zlib

import numpy as np

GDS_RECORDS = {  # record type and data type
    "HEADER": 0x0002, "BGNLIB": 0x0102, "LIBNAME": 0x0206, "UNITS": 0x0305, "ENDLIB": 0x0400, "BGNSTR": 0x0502,
    "STRNAME": 0x0606, "ENDSTR": 0x0700, "BOUNDARY": 0x0800, "PATH": 0x0900, "SREF": 0x0A00, "AREF": 0x0B00,
    "TEXT": 0x0C00, "LAYER": 0x0D02, "DATATYPE": 0x0E02, "WIDTH": 0x0F03, "XY": 0x1003, "ENDEL": 0x1100,
    "SNAME": 0x1206, "COLROW": 0x1302, "NODE": 0x1500, "TEXTTYPE": 0x1602, "STRING": 0x1906, "STRANS": 0x1A01,
    "MAG": 0x1B05, "ANGLE": 0x1C05, "PATHTYPE": 0x2102, "ELFLAGS": 0x2601, "NODETYPE": 0x2A02, "PROPATTR": 0x2B02,
    "PROPVALUE": 0x2C06, "BOX": 0x2D00, "BOXTYPE": 0x2E02, "PLEX": 0x2F03, "BGNEXTN": 0x3003, "ENDEXTN": 0x3103,
}  # fmt: skip


def encode_gds_real(value):
    if not value:
        return bytes(8)
    exponent = math.floor(math.log2(abs(value)) / 4) + 1
    return bytes([(value < 0) << 7 | exponent + 64]) + int(abs(value) * 2.0 ** (56 - 4 * exponent)).to_bytes(7)


def encode_gds_record(name, value=()):
    code = GDS_RECORDS.get(name, name)
    if isinstance(value, bytes):
        payload = value + bytes(len(value) % 2)
    elif code & 0xFF == 5:
        payload = b"".join(map(encode_gds_real, np.ravel(value).tolist()))
    else:
        payload = np.ravel(value).astype(">i4" if code & 0xFF == 3 else ">u2").tobytes()
    return struct.pack(">HH", len(payload) + 4, code) + payload


def encode_gds_element(name, **fields):
    """Fields of None are omitted."""
    records = [encode_gds_record(key, value) for key, value in fields.items() if value is not None]
    return b"".join([encode_gds_record(name), *records, encode_gds_record("ENDEL")])


def encode_gds_boundary(points, layer=1):
    return encode_gds_element("BOUNDARY", LAYER=layer, DATATYPE=0, XY=[*points, points[0]])


def encode_gds_box(x0, y0, x1, y1, layer=1):
    return encode_gds_boundary([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], layer)


def write_gds(path, *cells):
    """Write (name, elements...) tuples, with a database unit of 1 nm."""
    dates = [2020, 1, 1, 0, 0, 0] * 2
    header = ("HEADER", 600), ("BGNLIB", dates), ("LIBNAME", b"LIB"), ("UNITS", (1e-3, 1e-9))
    records = [encode_gds_record(*record) for record in header]
    for name, *elements in cells:
        records += [encode_gds_record("BGNSTR", dates), encode_gds_record("STRNAME", name), *elements]
        records.append(encode_gds_record("ENDSTR"))
    path.write_bytes(b"".join([*records, encode_gds_record("ENDLIB")]))
    return path


def encode_unsigned(*values):
    encoded = bytearray()
    for value in map(int, values):
        while value > 0x7F:
            encoded.append(value & 0x7F | 0x80)
            value >>= 7
        encoded.append(value)
    return bytes(encoded)


def encode_signed(*values):
    return encode_unsigned(*(abs(int(value)) << 1 | (value < 0) for value in values))


def encode_string(text):
    return encode_unsigned(len(text)) + text


def encode_displacement(x, y):
    """A g-delta, in its short form where it has one."""
    x, y = int(x), int(y)
    directions = [(1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
    length = max(abs(x), abs(y))
    if length and (x / length, y / length) in directions:
        return encode_unsigned(length << 4 | directions.index((x / length, y / length)) << 1)
    return encode_unsigned(abs(x) << 2 | (x < 0) << 1 | 1) + encode_signed(y)


def encode_cblock(data):
    compressed = zlib.compress(data, wbits=-15)
    return encode_unsigned(34, 0, len(data), len(compressed)) + compressed


def encode_oasis_cell(name):
    return encode_unsigned(14) + encode_string(name)


def write_oasis(path, *records):
    """Write the records between START and END, with a database unit of 1 nm."""
    start = b"%SEMI-OASIS\r\n\x01" + encode_string(b"1.0") + encode_unsigned(0, 1000, 0, *[0] * 12)
    path.write_bytes(b"".join([start, *records, b"\x02" + encode_string(bytes(252)) + b"\x00"]))
    return path
