"""Measuring contact holes and pillars."""

import cv2
import numpy as np

from wafertool.sem.edges import fit_edges
from wafertool.sem.findings import Findings, Gauging, cd_figures
from wafertool.sem.noise import Noise
from wafertool.sem.outlines import Outlines
from wafertool.sem.profile import fit_profile

BORDER_PX, MIN_DIAMETER_PX = 3, 6
MIN_ROUNDNESS, MIN_ROUND_SHARE = 0.8, 0.7
BAND_PX = 22


def measure_holes(frame: np.ndarray, mask: np.ndarray, noise: Noise, gauging: Gauging) -> Findings | None:
    if (outlines := Outlines.of(mask)) is None:
        return None
    limit = np.array(frame.shape[::-1]) - 1 - BORDER_PX
    inner = [
        run for run in outlines.runs if ((outlines.points[run] >= BORDER_PX) & (outlines.points[run] <= limit)).all()
    ]
    areas = np.array([_area(outlines.points[run]) for run in inner])
    polarity = gauging.polarity or ("dark" if areas.sum() > 0 else "bright")
    areas *= 1 if polarity == "dark" else -1
    perimeters = np.array([cv2.arcLength(outlines.points[run].astype(np.float32), closed=True) for run in inner])
    is_round = (areas > np.pi * MIN_DIAMETER_PX**2 / 4) & (4 * np.pi * areas > MIN_ROUNDNESS * perimeters**2)
    if not is_round.any():
        return None
    is_round &= areas > 0.25 * np.average(areas[is_round], weights=areas[is_round])
    # Round things that are a small part of all the outlines are specks on some other picture.
    shown = ((outlines.points >= 0) & (outlines.points <= limit)).all(axis=1).sum()
    if perimeters[is_round].sum() < max(MIN_ROUND_SHARE * perimeters.sum(), 0.2 * shown):
        return None

    band = outlines.band(frame, noise.twin(frame.shape), *outlines.field(mask)).near(BAND_PX)
    edges = fit_edges(band, noise)
    profile = fit_profile(edges, noise.spread(edges.profile) ** 2)
    shifts = edges.smooth + gauging.edge_offset(profile)
    if gauging.threshold is None:  # a blur moves a curved edge toward the centre of its curve
        shifts -= outlines.curvatures * profile.blur_px**2 / 2
    points, runs = (
        outlines.points + shifts[:, None] * outlines.normals + 0.5,
        [run for run, kept in zip(inner, is_round, strict=True) if kept],
    )
    features = [_feature(points[run]) for run in runs]
    scatter = [2 * np.average(edges.noise[run], weights=edges.weights[run] + 1e-30) for run in runs]
    lengths = cd_figures(np.array([each["cd_px"] for each in features]), float(np.mean(np.square(scatter))))
    lengths["pitch"] = _pitch(np.array([(each["x_px"], each["y_px"]) for each in features]))
    numbers: dict[str, float | None] = {"ellipticity": float(np.mean([each["ellipticity"] for each in features]))}
    # A dark fringe around bright discs is the inverted picture of holes.
    pattern = "holes" if polarity == "dark" or profile.fringe == "outside" else "pillars"
    traces = [np.vstack([points[run], points[run][:1]]) for run in runs]
    return Findings(pattern, polarity, profile, lengths, numbers, features, traces)


def _area(points: np.ndarray) -> float:
    """Positive around a dark feature."""
    return cv2.contourArea((points - points[0]).astype(np.float32), oriented=True)


def _feature(points: np.ndarray) -> dict[str, float]:
    moments = cv2.moments((points - points[0]).astype(np.float32))
    area = moments["m00"]
    variances, axes = np.linalg.eigh(
        np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / area
    )
    minor, major = 4 * np.sqrt(variances)
    return {
        "x_px": points[0, 0] + moments["m10"] / area,
        "y_px": points[0, 1] + moments["m01"] / area,
        "cd_px": 2 * np.sqrt(area / np.pi),
        "major_px": major,
        "minor_px": minor,
        "ellipticity": major / minor,
        "angle_degrees": np.degrees(np.arctan2(-axes[1, 1], axes[0, 1])) % 180,
    }


def _pitch(centres: np.ndarray) -> float | None:
    """The mean over all neighbours of the nearest kind. The nearest one alone would always be a little too near."""
    if len(centres) < 2:
        return None
    apart = np.linalg.norm(centres[:: 1 + len(centres) // 200, None] - centres, axis=2)
    apart[apart == 0] = np.inf
    return float(apart[apart < 1.12 * np.median(apart.min(axis=1))].mean())
