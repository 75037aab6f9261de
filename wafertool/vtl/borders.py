"""Following every border of a mask (Suzuki and Abe, 1985).

The points are those of OpenCV's `findContours`, which spends most of its time making an array for each of a noisy
image's thousands of borders.
"""

import numpy as np

from wafertool.compute.jit import compiled

FRESH, SEEN, RIGHT_END = 1, 2, -1


@compiled
def borders(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The points (x, y) of all borders one after another, and each border's length."""
    height, width = mask.shape[0] + 2, mask.shape[1] + 2
    padded = np.zeros((height, width), np.int8)
    padded[1:-1, 1:-1] = mask != 0
    state, ways = padded.ravel(), np.array([1, 1 - width, -width, -1 - width, -1, width - 1, width, width + 1])
    places, lengths = np.empty(4 * np.count_nonzero(state), np.int32), np.empty(len(state), np.int64)
    count = total = 0
    for at in range(1, len(state)):
        is_outer, is_hole = state[at] == FRESH and state[at - 1] == 0, state[at] == 0 and state[at - 1] > 0
        if is_outer or is_hole:
            lengths[count] = _follow(state, ways, at - is_hole, 0 if is_hole else 4, places[total:])
            total, count = total + lengths[count], count + 1
    return np.stack((places[:total] % width - 1, places[:total] // width - 1), axis=1), lengths[:count]


@compiled
def _follow(state: np.ndarray, ways: np.ndarray, start: int, outside: int, places: np.ndarray) -> int:
    """Go anticlockwise around one border, from a pixel with ground in the way `outside`. Return its length."""
    back = (outside - 1) & 7
    while back != outside and not state[start + ways[back]]:
        back = (back - 1) & 7
    if back == outside:
        state[start], places[0] = RIGHT_END, start
        return 1
    at, last, length = start, start + ways[back], 0
    while True:
        way = (back + 1) & 7
        while not state[at + ways[way]]:
            way = (way + 1) & 7
        if 0 < way <= back:  # the search passed the ground on the right
            state[at] = RIGHT_END
        elif state[at] == FRESH:
            state[at] = SEEN
        places[length], length = at, length + 1
        if at == last and at + ways[way] == start:
            return length
        at, back = at + ways[way], (way + 4) & 7
