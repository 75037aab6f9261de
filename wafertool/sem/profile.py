"""The mean edge profile as a sharp edge seen through a blur, perhaps with the bright fringe of SEM edges."""

from dataclasses import dataclass

import numpy as np
from scipy.special import log_ndtr, ndtr

from wafertool.sem.edges import DISTANCES, Edges, filled

FRINGES = ("none", "inside", "outside")  # inside is on the brighter material
FIT_PX = 22
MIN_OVERSHOOT, MAX_MISFIT = 0.06, 0.018  # both are shares of the profile's range
BOUNDS = np.array([[-5, np.log(0.3), np.log(2.0)], [5, np.log(9), np.log(20)]])  # of the offset, the blur, the fringe


@dataclass(frozen=True)
class EdgeProfile:
    fringe: str
    offset_px: float  # of the sharp edge from DISTANCES' zero
    blur_px: float  # σ
    fringe_px: float
    amounts: list[float]  # of the ground, the step and the fringe
    rest: np.ndarray  # what that leaves unexplained, at DISTANCES

    def drawn(self, blur_px: float | None = None) -> np.ndarray:
        """The brightness at DISTANCES, as it was seen or under another blur."""
        shape = np.array([[self.offset_px, np.log(blur_px or self.blur_px), np.log(self.fringe_px)]])
        return self.amounts @ _terms(self.fringe, shape, DISTANCES)[0] + self.rest

    def crossing(self, share: float) -> float:
        """Where the profile as seen passes a share of the way from its least to its greatest brightness."""
        near = np.abs(DISTANCES - self.offset_px) < 4 * self.blur_px + 2
        distances, profile = DISTANCES[near], self.drawn()[near]
        middle = np.searchsorted(distances, self.offset_px)
        rise = slice(profile[:middle].argmin(), middle + profile[middle:].argmax() + 1)
        rising = np.maximum.accumulate(profile[rise])
        return float(np.interp(rising[0] + share * np.ptp(rising), rising, distances[rise]))


def fit_profile(edges: Edges, variances: np.ndarray) -> EdgeProfile:
    """`variances` are those of a pixel at DISTANCES."""
    used = (np.abs(DISTANCES) < FIT_PX) & (edges.counts > 0.25 * edges.counts[np.abs(DISTANCES) < 2].mean())
    distances, values = DISTANCES[used], edges.profile[used]
    weights = (edges.counts / variances)[used]
    fits = {fringe: _fit(fringe, distances, values, weights) for fringe in FRINGES}

    def profile_with(fringe: str) -> EdgeProfile:
        _, shape, amounts = fits[fringe]
        left = edges.profile - amounts @ _terms(fringe, shape[None], DISTANCES)[0]
        offset, blur, length = shape[0].item(), np.exp(shape[1]).item(), np.exp(shape[2]).item()
        return EdgeProfile(
            fringe, offset, blur, length, amounts.tolist(), filled(left * edges.counts, edges.counts, 1.5)
        )

    # A fringe moves the edge. It counts only if it is plain to see, and if with it the profile is fully explained.
    fringed = profile_with(min(FRINGES[1:], key=lambda name: fits[name][0]))
    seen, cost = fringed.drawn()[used], fits[fringed.fringe][0]
    is_plain = np.ptp(seen) - (seen[-1] - seen[0]) > MIN_OVERSHOOT * np.ptp(seen) and fits["none"][0] > 2 * cost + 25
    is_enough = np.abs(fringed.rest[used]).max() < MAX_MISFIT * np.ptp(seen) or cost < 2 * used.sum()
    return fringed if is_plain and is_enough else profile_with("none")


def _fit(
    fringe: str, distances: np.ndarray, values: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """χ², the shape and the amounts: a search that closes in on the shape, and solves for the amounts."""
    steps = np.stack(np.meshgrid(*[[-1.0, 0, 1]] * 3), axis=-1).reshape(-1, 3)
    shape, size = np.array([0, np.log(2), np.log(6)]), np.array([0.5, 0.25, 0.5])
    for _ in range(60):
        shapes = (shape + steps * size).clip(*BOUNDS)
        terms = _terms(fringe, shapes, distances)
        normal = (terms * weights) @ terms.transpose(0, 2, 1) + 1e-9 * weights.sum() * np.eye(3)
        amounts = np.linalg.solve(normal, ((terms * weights) @ values)[..., None])[..., 0]
        costs = (np.einsum("st,std->sd", amounts, terms) - values) ** 2 @ weights
        costs *= np.where(amounts[:, 2] < 0, 1e3, 1)
        if costs[best := costs.argmin()] >= costs[len(steps) // 2] * (1 - 1e-9):
            size /= 2
        shape = shapes[best]
        if size[0] < 0.005:
            break
    return float(costs[best]), shape, amounts[best]


def _terms(fringe: str, shapes: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """(shape, term, distance). A fringe outside is dark, as in an inverted image."""
    apart, blur, length = distances - shapes[:, :1], np.exp(shapes[:, 1:2]), np.exp(shapes[:, 2:])
    way = {"none": 0, "inside": 1, "outside": -1}[fringe]
    inward = way * apart
    glow = way * np.exp(blur**2 / (2 * length**2) - inward / length + log_ndtr(inward / blur - blur / length))
    return np.stack([np.ones_like(apart), ndtr(apart / blur), glow], axis=1)
