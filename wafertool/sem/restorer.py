"""Restoring a frame from what its own edges have in common.

Every edge of a pattern looks alike in cross-section. So the frame is explained as outlines and one profile, whose
blur can be taken out exactly. What that leaves over, such as a thin bridge, is denoised without assumptions and kept.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from wafertool.errors import reading
from wafertool.io.models import read_model, write_model
from wafertool.io.provenance import Record
from wafertool.sem.edges import DISTANCES, Edges, fit_edges
from wafertool.sem.noise import Noise
from wafertool.sem.outlines import Outlines
from wafertool.sem.phases import Phases
from wafertool.sem.profile import EdgeProfile, fit_profile
from wafertool.sem.shrinkage import deblurred, shrunk

PLAIN_THRESHOLD, LEFTOVER_THRESHOLD = 2.9, 3.9
MISFIT = 0.25  # of the contrast. Where more is left over, the outlines are wrong and the plain denoising takes over.
MAX_DOUBT = 0.25  # along the outlines. With more, the frame is no pattern of two materials.
PIXEL_BLUR_PX = 12**-0.5


@dataclass(frozen=True)
class EdgeModel:
    """What can be carried over to other frames of a pattern. Brightness is in units of the frame's own phases."""

    profile: EdgeProfile
    smoothing: float
    error_px: float

    def save(self, output: Path, record: Record) -> None:
        shape = {name: value for name, value in vars(self.profile).items() if name != "rest"}
        facts = {"profile": shape, "smoothing": self.smoothing, "error_px": self.error_px}
        write_model(output, {"rest": self.profile.rest}, record | facts)

    @classmethod
    def load(cls, path: Path) -> "EdgeModel":
        arrays, record = read_model(path, "sem-model")
        with reading(path, "a model of `restore`"):
            return cls(EdgeProfile(**record["profile"], rest=arrays["rest"]), record["smoothing"], record["error_px"])


@dataclass(frozen=True)
class Restorer:
    noise: Noise
    phases: Phases | None  # None if the frame is no pattern of two materials
    model: EdgeModel | None

    @classmethod
    def learn(cls, frame: np.ndarray, model: EdgeModel | None = None) -> "Restorer":
        noise = Noise.of(frame)
        restorer = cls(noise, phases := Phases.of(frame, noise), model)
        if model or not phases or not (traced := restorer._trace(frame, noise.twin(frame.shape))):
            return restorer
        edges = traced[0]
        profile = fit_profile(edges, noise.spread(edges.profile) ** 2)
        contrast = phases.bright - phases.dark
        amounts = (np.array(profile.amounts) - [phases.dark, 0, 0]) / contrast
        profile = replace(profile, amounts=amounts.tolist(), rest=profile.rest / contrast)
        return replace(restorer, model=EdgeModel(profile, edges.smoothing, edges.error_px))

    @property
    def blur_px(self) -> float:
        """The σ that can be taken out. Outlines that follow the noise make the mean profile look sharper than it is."""
        if not self.model or not self.phases:
            return 0.0
        return float(np.sqrt(max(self.model.profile.blur_px**2 + self.model.error_px**2 - PIXEL_BLUR_PX**2, 0)))

    def restore(self, frame: np.ndarray, blur_px: float | None = None) -> np.ndarray:
        """Take out the noise and a blur of σ `blur_px`: by default, all that was found."""
        blur_px, twin = self.blur_px if blur_px is None else blur_px, self.noise.twin(frame.shape)
        traced = self._trace(frame, twin) if self.model and self.phases else None
        if traced is None:
            return deblurred(self._plain(frame, twin), blur_px)
        assert self.model and self.phases
        edges, outlines, distances, gauges, shading = traced
        distances -= edges.smooth.astype(np.float32)[gauges]
        seen = self._drawn(distances, self.model.profile.blur_px) + shading
        # A blur moves a curved edge toward the centre of its curve.
        distances += (outlines.curvatures * min(blur_px, self.blur_px) ** 2 / 2).astype(np.float32)[gauges]
        left_px = np.sqrt(max(self.blur_px**2 - blur_px**2, 0) + self.model.error_px**2 + PIXEL_BLUR_PX**2)
        spread = self.noise.spread(seen)
        leftover = shrunk((frame - seen) / spread, twin, LEFTOVER_THRESHOLD, keep_mean=False) * spread
        restored = self._drawn(distances, left_px) + shading + leftover
        misfit = cv2.GaussianBlur(cv2.dilate(np.abs(leftover), np.ones((5, 5))), (0, 0), 2)
        doubt = (misfit / float(MISFIT * np.ptp(self._profile())) * 2 - 1).clip(0, 1)
        if doubt[np.abs(distances) < 4].mean() > MAX_DOUBT:
            doubt[:] = 1
        if doubt.any():
            restored += doubt * (deblurred(self._plain(frame, twin), blur_px) - restored)
        return restored

    def _plain(self, frame: np.ndarray, twin: np.ndarray) -> np.ndarray:
        """In values whose noise is the same at any brightness."""
        levels = np.linspace(frame.min() - 1e-6, frame.max() + 1e-6, 256, dtype=float) * (1 + 1e-9)
        even = np.cumsum(np.gradient(levels) / self.noise.spread(levels))
        result = shrunk(np.interp(frame, levels, even).astype(np.float32), twin, PLAIN_THRESHOLD, keep_mean=True)
        result = np.interp(result, even, levels).astype(np.float32)
        # That change of values bends the mean, which is put back.
        return result + cv2.GaussianBlur(cv2.blur(frame - result, (31, 31)), (0, 0), 8)

    def _drawn(self, distances: np.ndarray, blur_px: float) -> np.ndarray:
        return np.interp(distances, DISTANCES, self._profile(blur_px)).astype(np.float32)

    def _profile(self, blur_px: float | None = None) -> np.ndarray:
        assert self.model and self.phases
        return self.phases.dark + (self.phases.bright - self.phases.dark) * self.model.profile.drawn(blur_px)

    def _trace(
        self, frame: np.ndarray, twin: np.ndarray
    ) -> tuple[Edges, Outlines, np.ndarray, np.ndarray, np.ndarray] | None:
        """The edges, with each pixel's distance from their first guess, its gauge and its shading."""
        assert self.phases
        mask, shading = self.phases.part(frame)
        if mask.all() or (outlines := Outlines.of(mask)) is None:
            return None
        distances, gauges = outlines.field(mask)
        if (np.abs(distances) < 2).sum() < 200:
            return None
        band = outlines.band(frame - shading, twin, distances, gauges)
        edges = fit_edges(band, self.noise, *((self.model.smoothing, self._profile()) if self.model else ()))
        return edges, outlines, distances, gauges, shading
