"""The second tier of monitoring: inline images against a baseline of images that were in control."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.special import fdtri, stdtrit

from wafertool.errors import WafertoolError
from wafertool.vtl.calibration import Matrix
from wafertool.vtl.features import Features
from wafertool.vtl.outliers import find_outliers

COLUMNS = ("number", "image", "alarm", "cause", "distance", "coordinate", "shift_sd")
FALSE_ALARMS = 0.0002  # an image, if the coordinates were normal; their tails are heavier
MIN_BASELINE, RUN_LENGTH = 8, 5
MIN_RELATIVE_SIGMA = 1e-6  # `vtl` prints seven significant digits
ZERO_COLUMN_SIGMA = 1e-14  # above rounding errors, for a column whose baseline is all zeros
MAX_SHIFT = 1e12  # keeps squares finite


@dataclass(frozen=True)
class ControlChart:
    names: list[str]
    images: list[str]
    shifts: np.ndarray  # (image, coordinate), in the baseline's standard deviations
    limit: float  # of one coordinate's shift
    distances: np.ndarray  # of each image from the baseline, in limits: above 1 is an alarm
    causes: list[str]
    baseline_outliers: list[tuple[str, str]]  # the image and the coordinate of each value that was excluded

    def rows(self) -> list[dict[str, object]]:
        rows = []
        for index, (shifts, distance) in enumerate(zip(self.shifts, self.distances, strict=True)):
            column, is_alarm = int(np.abs(shifts).argmax()), distance > 1
            alarm = index + 1, self.images[index], int(is_alarm), self.causes[index] if is_alarm else ""
            metrics = round(float(distance), 2), self.names[column], round(float(shifts[column]), 1)
            rows.append(dict(zip(COLUMNS, (*alarm, *metrics), strict=True)))
        return rows


def monitor(
    table: Path, baseline: Path, *, matrix: Path | None = None, false_alarms: float = FALSE_ALARMS
) -> ControlChart:
    """Test the images of `table`, in order of time. `matrix` is a focus-exposure matrix that identifies causes."""
    reference, inline = Features.read(baseline), Features.read(table)
    baseline_values, inline_values = _read_values(reference, inline)
    names, is_outlier = reference.names, np.apply_along_axis(find_outliers, 0, baseline_values)
    mean, sigma = _estimate_mean_and_sigma(baseline_values, ~is_outlier)
    count = int((~is_outlier).sum(axis=0).min())
    shifts = ((inline_values - mean) / sigma).clip(-MAX_SHIFT, MAX_SHIFT)
    whitening = _fit_whitening(np.where(is_outlier, 0, (baseline_values - mean) / sigma))

    # Four tests share the false alarms: each coordinate and all together, in one image and over a run of them.
    alpha, rank = false_alarms / 4, whitening.shape[1]
    t_limit, hotelling_limit = float(stdtrit(count - 1, 1 - alpha / (2 * len(names)))), np.inf
    if 0 < rank < count - 4:
        hotelling_limit = np.sqrt(rank * (count - 1) / (count - rank) * fdtri(rank, count - rank, 1 - alpha))

    def compute_distances(shifts: np.ndarray, variance: float) -> np.ndarray:
        tests = np.abs(shifts).max(axis=1) / t_limit, np.linalg.norm(shifts @ whitening, axis=1) / hotelling_limit
        return np.maximum(*tests) / np.sqrt(variance + 1 / count)

    distances, alarm_shifts = compute_distances(shifts, 1), shifts.copy()
    if len(shifts) >= RUN_LENGTH:
        # An image that raises its own alarm is excluded from runs, so that an alarm ends with the drift.
        in_control_shifts, ends = shifts * (distances <= 1)[:, None], slice(RUN_LENGTH - 1, None)
        run_means = np.lib.stride_tricks.sliding_window_view(in_control_shifts, RUN_LENGTH, axis=0).mean(axis=2)
        # The cause of a run's alarm is in its mean; the last image alone is mostly noise.
        alarm_shifts[ends] = np.where((distances[ends] <= 1)[:, None], run_means, shifts[ends])
        run_distances = np.minimum(compute_distances(run_means, 1 / RUN_LENGTH), 2.5 * distances[ends])
        distances[ends] = np.maximum(distances[ends], run_distances)
    signatures = Matrix.read(matrix).signatures(names) if matrix else {}
    signatures = {cause: values / sigma @ whitening for cause, values in signatures.items() if len(values)}
    causes = [
        _match_cause(row @ whitening, signatures) if signatures else _infer_cause(row, names) for row in alarm_shifts
    ]
    outliers = [(reference.images[row], names[column]) for row, column in np.argwhere(is_outlier)]
    return ControlChart(names, inline.images, shifts, t_limit * np.sqrt(1 + 1 / count), distances, causes, outliers)


def _read_values(reference: Features, inline: Features) -> tuple[np.ndarray, np.ndarray]:
    """Return the values of both tables in the columns of `reference`, shaped (image, coordinate)."""
    if empty := [name for name in inline.names if name in reference.table.columns and name not in reference.names]:
        raise WafertoolError(
            f"{reference.table.name}: the column {empty[0]} has no numbers, so a drift in it could not be detected. "
            "Fill it, or remove it from the baseline."
        )
    baseline_values, inline_values = reference.values(), inline.values(reference.names)
    for features, values in (reference, baseline_values), (inline, inline_values):
        if (is_too_large := (np.abs(values) > 1e100).any(axis=0)).any():
            name = reference.names[is_too_large.argmax()]
            raise WafertoolError(f"{features.table.name}: the column {name} has a value above 1e100. Correct it.")
    if len(np.unique(baseline_values, axis=0)) < MIN_BASELINE:
        raise WafertoolError(
            f"{reference.table.name}: a baseline needs {MIN_BASELINE} different images, and is better with 50."
        )
    if "theta" in reference.names:  # a direction, which wraps from 0.5 to -0.5
        column = reference.names.index("theta")
        circular_mean = np.angle(np.exp(2j * np.pi * baseline_values[:, column]).mean()) / (2 * np.pi)
        for values in (baseline_values, inline_values):
            values[:, column] -= np.rint(values[:, column] - circular_mean)
    return baseline_values, inline_values


def _estimate_mean_and_sigma(values: np.ndarray, is_inlier: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower bound of sigma is relative, so that the unit of a column does not matter."""
    mean = values.mean(axis=0, where=is_inlier)
    sigma = np.maximum(values.std(axis=0, ddof=1, where=is_inlier), MIN_RELATIVE_SIGMA * np.abs(mean))
    return mean, np.where(sigma > 0, sigma, ZERO_COLUMN_SIGMA)


def _fit_whitening(z_scores: np.ndarray) -> np.ndarray:
    """Return a regularized whitening matrix: coordinates are correlated, and some add up to 1."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(z_scores.T)))
    keep_mask = variances > 1e-6
    return axes[:, keep_mask] / np.sqrt(variances[keep_mask] + 0.02)


def _match_cause(whitened_shifts: np.ndarray, signatures: dict[str, np.ndarray]) -> str:
    """Return the cause with the whitened signature of the highest cosine similarity."""
    norm = np.linalg.norm(whitened_shifts)
    similarities = {
        cause: float((rows @ whitened_shifts / (np.linalg.norm(rows, axis=1) * norm + 1e-30)).max())
        for cause, rows in signatures.items()
    }
    best = max(similarities, key=similarities.__getitem__)
    return best if similarities[best] > 0.6 else "other"


def _infer_cause(shifts: np.ndarray, names: list[str]) -> str:
    if not {"nils", "sdi"} <= set(names):
        return "unknown"
    # Defocused edges are less steep and fill more grey levels. The test is relative, so it holds for any drift size.
    defocus = shifts[names.index("sdi")] - shifts[names.index("nils")]
    return "focus" if defocus > 0.6 * np.abs(shifts).max() else "resist or dose"
