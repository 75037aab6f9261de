"""Simulated SEM frames of lines and holes, with known size and roughness."""

from dataclasses import asdict, dataclass
from pathlib import Path

import cv2
import numpy as np
import tifffile
from scipy.signal import lfilter

from wafertool.errors import WafertoolError
from wafertool.io.atomic import staged
from wafertool.io.manifests import TRUTH_NAME, write_manifest
from wafertool.io.provenance import new_record

MARGIN_PX, MAX_SIDE_PX = 24, 8192
GROUND, TOP = 0.18, 0.3  # brightnesses


@dataclass(frozen=True)
class SemOptions:
    """Lengths are in px."""

    pattern: str = "lines"
    size: int = 1024
    pitch: float = 96.0
    cd: float = 44.0
    roughness: float = 3.3  # 3σ: of a line's edge, or of the holes' diameters
    correlation_length: float = 20.0
    exponent: float = 0.7
    degrees: float = 0.0  # anticlockwise from upright
    bloom: float = 1.5  # the edge's extra brightness, over the step between ground and top
    blur: float = 1.8
    dose: float = 8.0  # electrons a pixel on the features' tops
    scan_noise: float = 0.0  # the correlation of noise between neighbours in a row
    flaws: bool = False  # a bridge and a break among the lines
    frames: int = 1
    bits: int = 8
    pixel_size_um: float = 0.001
    seed: int = 0


def synth_sem(output: Path, options: SemOptions | None = None) -> Path:
    """Write frame.tif and any repeats, blurred.tif (no noise), sharp.tif (nor blur) and truth.json."""
    options = options or SemOptions()
    if not (3 <= options.cd <= options.pitch - 3 and 1.5 * options.pitch <= options.size <= MAX_SIDE_PX):
        raise WafertoolError(
            f"Features and gaps need at least 3 px, and the frame 1.5 pitches and at most {MAX_SIDE_PX:,} px a side."
        )
    rng = np.random.default_rng(options.seed)
    sharp, blurred, truth = draw_scene(options, rng)
    pictures = {"sharp": sharp, "blurred": blurred}
    with staged(output, folder=True) as folder:
        folder.mkdir()

        def save(name: str, picture: np.ndarray) -> None:
            pixels = np.rint(picture.clip(0, 1) * (2**options.bits - 1)).astype(
                np.uint8 if options.bits == 8 else np.uint16
            )
            tifffile.imwrite(
                folder / f"{name}.tif",
                pixels,
                resolution=(1e4 / options.pixel_size_um,) * 2,
                resolutionunit="CENTIMETER",
            )

        for name, picture in pictures.items():
            save(name, picture)
        for number in range(options.frames):
            drift = np.float32(np.column_stack([np.eye(2), rng.normal(0, 1.5, 2) * (number > 0)]))
            moved = cv2.warpAffine(blurred, drift, blurred.shape, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REFLECT)
            save(f"frame-{number + 1}" if number else "frame", exposed(moved, options, rng))
        nm = 1e3 * options.pixel_size_um
        facts = {name.removesuffix("_px") + "_nm": value * nm for name, value in truth.items() if name.endswith("_px")}
        facts |= {name: value for name, value in truth.items() if not name.endswith("_px")} | {"pixel_size_nm": nm}
        write_manifest(folder, new_record("synth", output, {}, asdict(options)), facts, name=TRUTH_NAME)
    return output


def draw_scene(options: SemOptions, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, dict]:
    """The sharp and the blurred picture in 0 to 1, and the truth about the features that lie wholly in them."""
    steps = np.arange(options.size + 2 * MARGIN_PX, dtype=np.float32) + 0.5 - MARGIN_PX - options.size / 2
    cos, sin = np.cos(np.radians(options.degrees)), np.sin(np.radians(options.degrees))
    across, along = (
        np.float32(cos) * steps - np.float32(sin) * steps[:, None],
        np.float32(sin) * steps + np.float32(cos) * steps[:, None],
    )
    shown = np.maximum(np.abs(steps), np.abs(steps[:, None])) < options.size / 2
    offset = np.float32(rng.uniform(0, options.pitch))
    depth, truth = (_lines if options.pattern == "lines" else _holes)(across + offset, along, shown, options, rng)
    fringe = options.bloom * np.exp(-depth.clip(0) / np.float32(rng.uniform(3.5, 8)))
    sharp = (GROUND + (TOP - GROUND) * (depth + 0.5).clip(0, 1) * (1 + fringe)).astype(np.float32)
    inner = np.s_[MARGIN_PX:-MARGIN_PX, MARGIN_PX:-MARGIN_PX]
    return sharp[inner], cv2.GaussianBlur(sharp, (0, 0), options.blur)[inner], truth | {"pitch_px": options.pitch}


def exposed(picture: np.ndarray, options: SemOptions, rng: np.random.Generator) -> np.ndarray:
    electrons = picture.clip(0) * (options.dose / TOP)
    noise = (rng.poisson(electrons) - electrons) * (TOP / options.dose)
    return picture + lfilter([np.sqrt(1 - options.scan_noise**2)], [1, -options.scan_noise], noise, axis=1)


def _rough(shape: tuple[int, ...], options: SemOptions, rng: np.random.Generator) -> np.ndarray:
    """Series of unit spread with Palasantzas's spectrum."""
    density = (1 + (2 * np.pi * np.fft.rfftfreq(shape[-1]) * options.correlation_length) ** 2) ** -(
        options.exponent + 0.5
    )
    return np.fft.irfft(np.fft.rfft(rng.standard_normal(shape)) * np.sqrt(density / density.mean()), shape[-1])


def _lines(
    across: np.ndarray, along: np.ndarray, shown: np.ndarray, options: SemOptions, rng: np.random.Generator
) -> tuple[np.ndarray, dict]:
    """How deep each pixel lies within a line."""
    line = np.rint(across / options.pitch).astype(int)
    across, line, position = across - line * options.pitch, line - line.min(), along - along.min()
    edges = options.roughness / 3 * _rough((2, line.max() + 1, 2 * int(position.max() / 2) + 4), options, rng)
    step, share = position.astype(int), position % 1
    left, right = edges[:, line, step] * (1 - share) + edges[:, line, step + 1] * share
    depth = np.minimum(across + options.cd / 2 - left, options.cd / 2 + right - across)
    views = []
    for number in range(line.max() + 1):
        near = (line == number) & shown
        sides = [np.unique(step[near & (np.abs(across - side * (options.cd / 2 + 5)) < 0.8)]) for side in (-1, 1)]
        if len(both := np.intersect1d(sides[0], sides[1])) > 0.4 * options.size:
            views.append(edges[:, number, both])
    truth: dict = {
        "features": len(views),
        "correlation_length_px": options.correlation_length,
        "hurst": options.exponent,
    }
    if views:
        weights, widths = [view.shape[1] for view in views], [view[1] - view[0] for view in views]
        truth["cd_px"] = options.cd + float(np.mean([each.mean() for each in widths]))
        truth["ler_3sigma_px"] = 3 * float(
            np.sqrt(np.average([view.var(axis=1).mean() for view in views], weights=weights))
        )
        truth["lwr_3sigma_px"] = 3 * float(np.sqrt(np.average([each.var() for each in widths], weights=weights)))
    if options.flaws:
        middle, quarter = line[len(line) // 2, len(line) // 2], options.size / 4
        between = (line - middle) * options.pitch + across
        bridge = np.minimum(2.5 - np.abs(along + quarter), options.pitch / 2 - np.abs(between - options.pitch / 2))
        depth = np.where(line == middle, np.minimum(depth, np.abs(along - quarter) - 3), depth)
        depth = np.maximum(depth, bridge)
        for name, (x, y) in {"bridge_xy": (options.pitch / 2, -quarter), "break_xy": (0, quarter)}.items():
            row, column = np.unravel_index(np.hypot(between - x, along - y).argmin(), depth.shape)
            truth[name] = [int(column) - MARGIN_PX, int(row) - MARGIN_PX]
    return depth, truth


def _holes(
    across: np.ndarray, along: np.ndarray, shown: np.ndarray, options: SemOptions, rng: np.random.Generator
) -> tuple[np.ndarray, dict]:
    """How far each pixel lies outside a hole."""
    place = across + 1j * (along + options.pitch * rng.random())
    cell = np.round(place / options.pitch)
    hole = np.unique(cell, return_inverse=True)[1].reshape(cell.shape)
    place, count = place - cell * options.pitch, hole.max() + 1
    radius = (options.cd + options.roughness / 3 * rng.standard_normal(count))[hole] / 2
    for order in range(1, 6):
        wobble = rng.normal(0, 0.25 * options.roughness / order, (count, 2)) @ [1, 1j]
        radius += (wobble[hole] * np.exp(1j * order * np.angle(place))).real / 2
    depth = np.abs(place) - radius
    area = np.bincount(hole.ravel(), (0.5 - depth).clip(0, 1).ravel())
    cut = np.bincount(hole[(depth < 4) & ~shown], minlength=count) > 0
    diameters = 2 * np.sqrt(area[~cut & (area > 0)] / np.pi)
    truth = {"features": len(diameters)}
    if len(diameters) > 1:
        return depth, truth | {"cd_px": float(diameters.mean()), "lcdu_3sigma_px": 3 * float(diameters.std(ddof=1))}
    return depth, truth
