"""The best path along a strip."""

import numpy as np

from wafertool.compute.jit import compiled


@compiled
def best_path(gain: np.ndarray, step_costs: np.ndarray) -> np.ndarray:
    """For (column, row), the row in each column of the path that gains most. `step_costs` is by the step's size."""
    (columns, rows), reach = gain.shape, len(step_costs) - 1
    total, came = gain.copy(), np.zeros((columns, rows), np.int64)
    for x in range(1, columns):
        for y in range(rows):
            best = -np.inf
            for source in range(max(0, y - reach), min(rows, y + reach + 1)):
                value = total[x - 1, source] - step_costs[abs(source - y)]
                if value > best:
                    best, came[x, y] = value, source
            total[x, y] += best - 1e-3 * abs(y - rows // 2) / rows  # among equals, the middle
    path = np.empty(columns, np.int64)
    path[-1] = total[-1].argmax()
    for x in range(columns - 1, 0, -1):
        path[x - 1] = came[x, path[x]]
    return path
