"""What is measured on a frame, in px, and the options of measuring."""

from dataclasses import dataclass, field

import numpy as np

from wafertool.sem.profile import EdgeProfile
from wafertool.sem.roughness import Roughness


@dataclass(frozen=True)
class Gauging:
    threshold: float | None = None  # a share of the profile's range; by default the edge is the fitted sharp one
    polarity: str | None = None  # whether the features are "bright" or "dark"; by default as found

    def edge_offset(self, profile: EdgeProfile) -> float:
        return profile.offset_px if self.threshold is None else profile.crossing(self.threshold)


@dataclass(frozen=True)
class Findings:
    pattern: str  # lines, holes or pillars
    polarity: str
    profile: EdgeProfile
    lengths: dict[str, float | None]
    numbers: dict[str, float | None]
    features: list[dict[str, float]]  # names that end in _px and are no position are lengths
    traces: list[np.ndarray]  # x, y of each edge
    spectra: dict[str, Roughness] = field(default_factory=dict)


def cd_figures(widths: np.ndarray, noise_variance: float) -> dict[str, float | None]:
    """`noise_variance` is that of one feature's width."""
    if len(widths) < 2:
        return {"cd": float(widths[0]), "cd_se": float(np.sqrt(noise_variance))}
    spread = float(widths.std(ddof=1))
    uniformity = 3 * np.sqrt(max(spread**2 - noise_variance, 0))
    return {
        "cd": float(widths.mean()),
        "cd_sd": spread,
        "cd_se": spread / np.sqrt(len(widths)),
        "lcdu_3sigma": uniformity,
        "lcdu_measured_3sigma": 3 * spread,
        "lcdu_se": 3 * spread / np.sqrt(2 * (len(widths) - 1)),
    }
