"""Simulated CD-SEM images of printed lines, over focus and dose: the aerial image, the resist, the microscope."""

from dataclasses import asdict, dataclass
from pathlib import Path

import imagecodecs
import numpy as np
from scipy import ndimage
from scipy.special import expit

from wafertool.io.atomic import staged
from wafertool.io.manifests import TRUTH_NAME, write_manifest
from wafertool.io.provenance import new_record
from wafertool.io.tables import save_table

# Lengths are in nm.
CD, PITCH, PIXEL, SIDE_PX = 100.0, 200.0, 2.0, 300
WAVELENGTH, APERTURE, COHERENCE, WATER = 193.0, 1.35, 0.7, 1.44
FOCI, DOSES = range(-150, 151, 50), (-10, 0, 10)
ELECTRONS, SUBSTRATE = 300, 0.3
# What varies from image to image while the process is in control.
FOCUS_SCATTER, DOSE_SCATTER, STAGE_SCATTER = 3.0, 0.3, 2.0


@dataclass(frozen=True)
class CdsemOptions:
    stage: str = "sem"  # or "aerial", or "resist"
    repeats: int = 3  # of each cell of the matrix
    baseline: int = 50
    inline: int = 30
    after: int = 20  # inline images, the drift sets in
    defocus_nm: float = 50.0
    dose_percent: float = 0.0
    seed: int = 0


def synth_cdsem(output: Path, options: CdsemOptions | None = None) -> Path:
    """Write the folders matrix, baseline and inline, and truth.csv."""
    options = options or CdsemOptions()
    rng, drift = np.random.default_rng(options.seed), (options.defocus_nm, options.dose_percent)
    cases: dict[str, tuple[float, float]] = {
        f"matrix/focus{focus:+04d}_dose{dose:+03d}_{number + 1}": (focus, dose)
        for focus in FOCI
        for dose in DOSES
        for number in range(options.repeats)
    }
    cases |= {f"baseline/{number + 1:04d}": (0, 0) for number in range(options.baseline)}
    cases |= {
        f"inline/{number + 1:04d}": drift if number >= options.after else (0, 0) for number in range(options.inline)
    }
    with staged(output, folder=True) as folder:
        rows = []
        for name, (focus, dose) in cases.items():
            picture, width = printed(focus, dose, options.stage, rng)
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.png").write_bytes(imagecodecs.png_encode(picture, level=1))
            rows.append({"image": f"{name}.png", "focus_nm": focus, "dose_percent": dose, "cd_nm": round(width, 2)})
        save_table(folder / "truth.csv", ("image", "focus_nm", "dose_percent", "cd_nm"), rows)
        write_manifest(
            folder, new_record("synth", output, {}, asdict(options)), {"pixel_size_nm": PIXEL}, name=TRUTH_NAME
        )
    return output


def aerial(x: np.ndarray, focus: float) -> np.ndarray:
    """The intensity across the lines: Abbe's sum over the points of a round source."""
    limit, orders = APERTURE / WAVELENGTH, np.arange(-3, 4)
    source_x, source_y = (
        each.reshape(-1, 1) * COHERENCE * limit for each in np.meshgrid(*[np.linspace(-1, 1, 21)] * 2)
    )
    lit = np.hypot(source_x, source_y)[:, 0] <= COHERENCE * limit
    radius = np.hypot(source_x[lit] + orders / PITCH, source_y[lit])
    pupil = (radius <= limit) * np.exp(2j * np.pi * focus * np.sqrt(((WATER / WAVELENGTH) ** 2 - radius**2).clip(0)))
    mask = (1 - CD / PITCH) * np.sinc(orders * (1 - CD / PITCH))
    return (np.abs(pupil * mask @ np.exp(2j * np.pi * np.outer(orders / PITCH, x))) ** 2).mean(axis=0)


def printed(focus: float, dose: float, stage: str, rng: np.random.Generator) -> tuple[np.ndarray, float]:
    """One uint8 picture, and the width of the resist lines in it."""
    scatter = rng.normal(0, [FOCUS_SCATTER, DOSE_SCATTER, STAGE_SCATTER]) * (stage == "sem")
    focus, dose = focus + scatter[0], dose + scatter[1]
    light = aerial(np.arange(SIDE_PX) * PIXEL + scatter[2], focus) * (1 + dose / 100)
    cleared = ndimage.gaussian_filter1d(expit(25 * (light - 0.25)), 3 * (1 + abs(focus) / 150) / PIXEL, mode="wrap")
    fine = np.interp(np.arange(0, SIDE_PX, 0.01), np.arange(SIDE_PX), cleared, period=SIDE_PX)
    picture = np.tile(light / 1.2 if stage == "aerial" else 1 - cleared, (SIDE_PX, 1))
    if stage == "sem":
        edges = ndimage.gaussian_filter(np.abs(ndimage.sobel(picture, 1, mode="wrap")), 2 / PIXEL, mode="wrap")
        picture = rng.poisson(ELECTRONS * (edges / (edges.max() + 1e-9) + SUBSTRATE) / (1 + SUBSTRATE)) / (
            1.3 * ELECTRONS
        )
    return np.rint(255 * picture.clip(0, 1)).astype(np.uint8), float(np.mean(fine < 0.5) * PITCH)
