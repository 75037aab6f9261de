"""`measure`: from a frame to its row of figures, in nm."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.sem.findings import Findings, Gauging
from wafertool.sem.frames import Frame
from wafertool.sem.holes import measure_holes
from wafertool.sem.lines import measure_lines
from wafertool.sem.noise import Noise
from wafertool.sem.phases import Phases
from wafertool.sem.smoothing import is_smoothed

COLUMNS = (
    *("image", "pattern", "features", "cd_nm", "pitch_nm", "ler_3sigma_nm", "lwr_3sigma_nm", "lcdu_3sigma_nm"),
    *("cd_sd_nm", "space_nm", "ler_left_3sigma_nm", "ler_right_3sigma_nm"),
    *("ler_measured_3sigma_nm", "lwr_measured_3sigma_nm", "lcdu_measured_3sigma_nm"),
    *("cd_se_nm", "ler_se_nm", "lwr_se_nm", "lcdu_se_nm", "correlation_length_nm", "roughness_exponent"),
    *("ellipticity", "sharpness_nm", "angle_degrees", "polarity", "pixel_size_nm", "note"),
)
FEATURE_COLUMNS = (
    *("image", "feature", "x_px", "y_px", "cd_nm", "ler_left_3sigma_nm", "ler_right_3sigma_nm", "lwr_3sigma_nm"),
    *("length_nm", "faulty_nm", "major_nm", "minor_nm", "ellipticity", "angle_degrees"),
)
RESTORED = "restored image: its roughness is smoothed; measure the raw frame for unbiased figures"
SMOOTHED = "filtered or strongly compressed image: its noise is correlated; measure the raw frame for unbiased figures"


@dataclass(frozen=True)
class Measurement:
    path: Path
    pixel_nm: float
    bias_note: str | None  # why the unbiased roughness cannot be given
    findings: Findings

    def row(self) -> dict[str, object]:
        found = self.findings
        lengths = found.lengths | {"sharpness": found.profile.crossing(0.75) - found.profile.crossing(0.25)}
        figures = {f"{name}_nm": value and value * self.pixel_nm for name, value in lengths.items()} | found.numbers
        return self._shown(figures) | {
            **{"pattern": found.pattern, "features": len(found.features), "polarity": found.polarity},
            **{"pixel_size_nm": round(self.pixel_nm, 6), "note": self.bias_note},
        }

    def feature_rows(self) -> list[dict[str, object]]:
        def in_nm(name: str, value: float) -> tuple[str, float]:
            is_length = name.endswith("_px") and name not in ("x_px", "y_px")
            return (f"{name[:-3]}_nm", value * self.pixel_nm) if is_length else (name, value)

        features = sorted(self.findings.features, key=lambda each: (round(each["y_px"] / each["cd_px"]), each["x_px"]))
        return [
            self._shown(dict(in_nm(*item) for item in feature.items())) | {"feature": number}
            for number, feature in enumerate(features, 1)
        ]

    def _shown(self, figures: dict[str, float | None]) -> dict[str, object]:
        def is_biased(name: str) -> bool:
            is_unbiased_estimate = "measured" not in name and name.startswith(("ler", "lwr", "corr", "rough"))
            return is_unbiased_estimate and self.bias_note is not None

        kept = {
            name: round(float(value), 3) for name, value in figures.items() if value is not None and not is_biased(name)
        }
        return {"image": str(self.path), **kept}


def measure(path: Path, *, pixel_size_um: float | None = None, gauging: Gauging | None = None) -> Measurement:
    frame = Frame.open(path)
    size = frame.image.pixel_size
    if not pixel_size_um and not size:
        raise WafertoolError(f"{path}: the file does not state its pixel size. Pass --pixel-size, like 0.8nm.")
    if not pixel_size_um and size and abs(size.x_um / size.y_um - 1) > 0.002:
        raise WafertoolError(f"{path}: its pixels are not square. Pass as --pixel-size the one across the lines.")
    if (findings := measure_frame(pixels := frame.read(), gauging or Gauging())) is None:
        raise WafertoolError(
            f"{path}: shows no straight lines and no holes that stand out of the noise. "
            "Crop it to one pattern, or take it at a higher dose."
        )
    bias_note = RESTORED if frame.is_restored else SMOOTHED if findings.spectra and is_smoothed(pixels) else None
    return Measurement(path, 1e3 * (pixel_size_um or (size.x_um if size else 0)), bias_note, findings)


def measure_frame(frame: np.ndarray, gauging: Gauging) -> Findings | None:
    """In px, for a grey float32 picture. None if it shows neither lines nor holes."""
    middle = frame[tuple(slice(max(0, side // 2 - 512), side // 2 + 512) for side in frame.shape)]
    noise = Noise.of(middle)
    if (phases := Phases.of(middle, noise) or Phases.of(frame, noise)) is None:
        return None
    mask, shading = phases.part(frame)
    frame = frame - shading
    return measure_lines(frame, mask, noise, gauging) or measure_holes(frame, mask, noise, gauging)
