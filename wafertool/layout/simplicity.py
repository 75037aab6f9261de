"""A test for simple polygons in near-linear time, through a bounding volume hierarchy over consecutive edges."""

import math

import numpy as np

from wafertool.compute.jit import compiled

MAX_STEPS_PER_EDGE = 100
RIGHT, LEFT, UP, DOWN = 1, 2, 4, 8
HORIZONTAL, VERTICAL = RIGHT | LEFT, UP | DOWN


@compiled
def is_provably_simple(outline: np.ndarray) -> bool:
    """Whether only consecutive edges touch. Also False if the step limit is reached. Edge i ends at vertex i."""
    edge_count, leaf_start = len(outline), 1
    while leaf_start < edge_count:
        leaf_start *= 2
    boxes, directions = np.empty((2 * leaf_start, 4)), np.empty(2 * leaf_start, np.int64)
    _build_tree(outline, boxes, directions)

    stack, depth = np.empty((512, 2), np.int64), 1  # pairs of nodes; each level of the tree adds at most three
    stack[0, 0] = stack[0, 1] = 1
    for _ in range(MAX_STEPS_PER_EDGE * edge_count):
        if depth == 0:
            return True
        depth -= 1
        a, b = stack[depth, 0], stack[depth, 1]
        used = directions[a] | directions[b]
        if b - a <= 1 and (used & HORIZONTAL) != HORIZONTAL and (used & VERTICAL) != VERTICAL:
            continue  # one monotone chain
        if boxes[a, 0] > boxes[b, 2] or boxes[b, 0] > boxes[a, 2]:
            continue
        if boxes[a, 1] > boxes[b, 3] or boxes[b, 1] > boxes[a, 3]:
            continue
        if a < leaf_start:
            for child_a in range(2 * a, 2 * a + 2):
                for child_b in range(max(child_a, 2 * b), 2 * b + 2):
                    stack[depth, 0], stack[depth, 1] = child_a, child_b
                    depth += 1
        elif 1 < b - a < edge_count - 1:
            i, j = a - leaf_start, b - leaf_start
            if _straddles(outline, i, j) and _straddles(outline, j, i):
                return False
    return False


@compiled
def _build_tree(outline: np.ndarray, boxes: np.ndarray, directions: np.ndarray) -> None:
    """Fill a binary heap: node k has the children 2k and 2k + 1, and the leaves are the edges."""
    leaf_start = len(boxes) // 2
    for node in range(len(boxes) - 1, 0, -1):
        edge = node - leaf_start
        if edge >= len(outline):
            boxes[node, 0] = boxes[node, 1] = math.inf
            boxes[node, 2] = boxes[node, 3] = -math.inf
            directions[node] = 0
        elif edge >= 0:
            x0, y0, x1, y1 = outline[edge - 1, 0], outline[edge - 1, 1], outline[edge, 0], outline[edge, 1]
            boxes[node, 0], boxes[node, 1] = min(x0, x1), min(y0, y1)
            boxes[node, 2], boxes[node, 3] = max(x0, x1), max(y0, y1)
            directions[node] = RIGHT * (x1 > x0) + LEFT * (x1 < x0) + UP * (y1 > y0) + DOWN * (y1 < y0)
        else:
            for axis in range(2):
                boxes[node, axis] = min(boxes[2 * node, axis], boxes[2 * node + 1, axis])
                boxes[node, axis + 2] = max(boxes[2 * node, axis + 2], boxes[2 * node + 1, axis + 2])
            directions[node] = directions[2 * node] | directions[2 * node + 1]


@compiled
def _straddles(outline: np.ndarray, edge: int, other: int) -> bool:
    """Whether the edge `other` touches or crosses the line through `edge`."""
    x, y = outline[edge - 1, 0], outline[edge - 1, 1]
    dx, dy = outline[edge, 0] - x, outline[edge, 1] - y
    start_side = dx * (outline[other - 1, 1] - y) - dy * (outline[other - 1, 0] - x)
    end_side = dx * (outline[other, 1] - y) - dy * (outline[other, 0] - x)
    return start_side * end_side <= 0
