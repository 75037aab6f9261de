"""Conversion of paths to polygons. Neither file format defines the joins, so they are those that KLayout draws."""

import math

import numpy as np

from wafertool.compute.jit import compiled
from wafertool.layout.elements import Shapes

QUADRANT_POINTS = 8  # of a round end, which is half of a circumscribed 32-gon
EPSILON = 1e-10


def outline_paths(paths: Shapes, half_width: np.ndarray, extensions: np.ndarray, is_round: np.ndarray) -> Shapes:
    """Return each path's outline, on the database grid. `extensions` is (paths, 2), past the first and last point."""
    if not len(paths.cell):
        return paths
    outlines = np.empty((6 * len(paths.points) + 4 * len(is_round) + 4 * QUADRANT_POINTS * int(is_round.sum()), 2))
    point_count = np.zeros(len(is_round), np.int64)
    styles = np.ascontiguousarray(np.column_stack([half_width, extensions, is_round]), float)
    centres = np.ascontiguousarray(paths.points).view(complex)[:, 0].copy()
    _trace_outlines(centres, paths.point_start, styles, outlines.view(complex)[:, 0], point_count)
    return paths.replace_points(point_count, outlines[: point_count.sum()])


@compiled
def _trace_outlines(
    centres: np.ndarray, start: np.ndarray, styles: np.ndarray, outlines: np.ndarray, point_count: np.ndarray
) -> None:
    """Trace the left side forwards, then the left side backwards. Points are complex numbers."""
    count = 0
    for path in range(len(styles)):
        first, previous_count = start[path], count
        last = _drop_redundant_points(centres, first, start[path + 1])
        if last < first:
            continue
        half_width, is_round = styles[path, 0], styles[path, 3] > 0
        for side in range(2):
            begin, end, step = (first, last, 1) if side == 0 else (last, first, -1)
            # A path of one point runs along x.
            direction = complex(step) if first == last else centres[begin + step] - centres[begin]
            count = _add_cap(outlines, count, centres[begin], direction, styles[path, 1 + side], half_width, is_round)
            for i in range(begin + step, end, step):
                incoming, outgoing = centres[i] - centres[i - step], centres[i + step] - centres[i]
                count = _add_join(outlines, count, centres[i], incoming, outgoing, half_width)
        point_count[path] = count - previous_count


@compiled
def _drop_redundant_points(points: np.ndarray, first: int, stop: int) -> int:
    """Remove duplicates and points within half a database unit of a straight run, in place. Return the last index."""
    last = min(first, stop - 1)
    for i in range(first + 1, stop):
        if points[i] == points[last]:
            continue
        if last > first and points[i] != points[last - 1]:
            chord = points[i] - points[last - 1]
            position = (points[last] - points[last - 1]) * chord.conjugate() / abs(chord)
            if abs(position.imag) < 0.5 and 0 <= position.real <= abs(chord):
                last -= 1
        last += 1
        points[last] = points[i]
    return last


@compiled
def _add_cap(
    outline: np.ndarray,
    count: int,
    point: complex,
    direction: complex,
    extension: float,
    half_width: float,
    is_round: bool,
) -> int:
    """Append the end cap behind `point`, from the right side to the left. Return the new point count."""
    direction /= abs(direction)
    if not is_round:
        outline[count] = point + _snap_offset(direction * complex(-extension, -half_width))
        outline[count + 1] = point + _snap_offset(direction * complex(-extension, half_width))
        return count + 2
    step = math.pi / (2 * QUADRANT_POINTS)
    for i in range(2 * QUADRANT_POINTS):
        angle = (i + 0.5) * step
        offset = complex(-extension * math.sin(angle), -half_width * math.cos(angle))
        outline[count + i] = point + _snap_offset(direction * offset / math.cos(step / 2))
    return count + 2 * QUADRANT_POINTS


@compiled
def _add_join(
    outline: np.ndarray, count: int, point: complex, incoming: complex, outgoing: complex, half_width: float
) -> int:
    """Append the left side of a corner: a miter, limited to `half_width` past the point. Return the new point count."""
    before, after = incoming / abs(incoming), outgoing / abs(outgoing)
    rotation = after * before.conjugate()
    # The distance along the incoming segment to where the two offset edges meet. It is negative on the inner side.
    if abs(rotation.imag) > EPSILON:
        miter = -half_width * (1 - rotation.real) / rotation.imag
    else:
        miter = math.inf if rotation.real < 0 else 0.0
    if miter > half_width + EPSILON:
        outline[count] = point + _snap_offset(before * complex(half_width, half_width))
        outline[count + 1] = point + _snap_offset(after * complex(-half_width, half_width))
        return count + 2
    if -miter > min(abs(incoming), abs(outgoing)) + half_width + EPSILON:  # the edges end before they meet
        outline[count] = point + _snap_offset(before * complex(0, half_width))
        outline[count + 1] = point
        outline[count + 2] = point + _snap_offset(after * complex(0, half_width))
        return count + 3
    outline[count] = point + _snap_offset(before * complex(miter, half_width))
    return count + 1


@compiled
def _snap_offset(offset: complex) -> complex:
    """Round to the database grid, halves away from zero, so that an odd width grows on both sides."""
    x, y = offset.real, offset.imag
    return complex(np.trunc(x + math.copysign(0.5 + EPSILON, x)), np.trunc(y + math.copysign(0.5 + EPSILON, y)))
