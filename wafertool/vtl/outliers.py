"""Gross outliers in a baseline, which would inflate its standard deviation and hide a drift."""

import numpy as np
from scipy.special import stdtrit

MIN_OUTLIER_SIGMAS = 8.0  # features have heavier tails than a normal distribution, and those must stay
SIGNIFICANCE = 0.001
MAX_OUTLIER_FRACTION = 0.25


def find_outliers(values: np.ndarray) -> np.ndarray:
    """Return a mask of the outliers among the 1-D `values`, by a generalized ESD test on deleted residuals.

    Each candidate is tested against the values nearer to the median only, so that outliers cannot mask each other.
    """
    order = np.argsort(np.abs(values - np.median(values)), kind="stable")
    is_outlier, max_count = np.zeros(len(values), bool), int(MAX_OUTLIER_FRACTION * len(values))
    for inlier_count in range(len(values) - max_count, len(values)):
        inliers, candidate = values[order[:inlier_count]], values[order[inlier_count]]
        # A feature that is constant but for a few images is sparse by nature. Only a lone exception is an outlier.
        if np.ptp(inliers) == 0 and (inlier_count < len(values) - 1 or candidate == inliers[0]):
            continue
        limit = max(MIN_OUTLIER_SIGMAS, stdtrit(inlier_count - 1, 1 - SIGNIFICANCE / (2 * len(values))))
        if abs(candidate - inliers.mean()) > limit * inliers.std(ddof=1) * np.sqrt(1 + 1 / inlier_count):
            is_outlier[order[inlier_count:]] = True
            break
    return is_outlier
