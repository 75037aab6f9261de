"""The straight lines of a picture: how they are turned, how they repeat, and which of them are streets."""

import cv2
import numpy as np
from scipy import ndimage, signal

from wafertool.geometry import affine

BANDS = 24
MIN_LIKENESS, MIN_PITCH_PX = 0.45, 12


def straightened(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The picture turned and sheared until its lines run along the axes, and the transform back."""
    smooth = cv2.GaussianBlur(picture, (0, 0), 1.2)
    slope = (cv2.Scharr(smooth, -1, 1, 0) + 1j * cv2.Scharr(smooth, -1, 0, 1))[::2, ::2].astype(complex)
    degrees = np.degrees(np.angle(np.sum(slope**4 / (np.abs(slope) ** 2 + 1e-20)))) / 4
    centre = np.array(picture.shape[::-1]) / 2
    back = affine.translation(*centre) @ affine.rotation(degrees) @ affine.translation(*-centre)
    turned = _warped(picture, back)
    shear = affine.from_rows([[1, _tilt(turned.T), 0], [_tilt(turned), 1, 0]])
    back = back @ affine.translation(*centre) @ shear @ affine.translation(*-centre)
    return _warped(picture, back), back


def _warped(picture: np.ndarray, back: np.ndarray) -> np.ndarray:
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return cv2.warpAffine(
        picture, affine.for_opencv(back), picture.shape[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE
    )


def _tilt(picture: np.ndarray) -> float:
    """The slope of the rows' lines: that at which the profiles of upright bands add up most sharply."""
    bands = cv2.resize(np.ascontiguousarray(picture), (BANDS, len(picture)), interpolation=cv2.INTER_AREA)
    spectra = np.fft.rfft(ndimage.gaussian_filter1d(bands, 1, axis=0, order=1), 2 * len(picture), axis=0)
    phase = 2j * np.pi * np.outer(np.fft.rfftfreq(2 * len(picture)), np.arange(BANDS) * picture.shape[1] / BANDS)
    best = 0.0
    for reach in (0.03, 0.0015):
        slopes = best + np.linspace(-reach, reach, 61)
        best = slopes[np.argmax([np.linalg.norm((spectra * np.exp(phase * slope)).sum(axis=1)) for slope in slopes])]
    return float(best)


def row_pitch(picture: np.ndarray) -> float | None:
    """After how many rows the picture repeats, if it does so at least twice."""
    edges = ndimage.gaussian_filter1d(picture.mean(axis=1, dtype=float), 1.5, order=1)
    energy = np.cumsum(edges**2)
    overlap = np.sqrt(energy[::-1] * (energy[-1] - energy + edges**2)) + 1e-20
    likeness = (signal.correlate(edges, edges)[len(edges) - 1 :] / overlap)[: int(len(edges) / 2.2)]
    peaks = signal.find_peaks(likeness, height=MIN_LIKENESS)[0]
    if not len(peaks := peaks[peaks >= MIN_PITCH_PX]):
        return None
    # A pattern within the chips repeats too, but less well than the chips do.
    rough = peaks[likeness[peaks] >= 0.85 * likeness[peaks].max()][0]
    pitches = rough + np.linspace(-1, 1, 2 * int(10 * len(edges) / rough) + 1)
    return float(pitches[np.argmax([np.square(folded(edges, pitch)).mean() for pitch in pitches])])


def folded(values: np.ndarray, pitch: float) -> np.ndarray:
    """The mean of all whole periods along the first axis, in round(pitch) steps."""
    steps = round(pitch)
    at = ((np.arange(steps) + 0.5) / steps + np.arange(int(len(values) / pitch))[:, None]) * pitch - 0.5
    low = at.astype(int).clip(0, len(values) - 2)
    share = (at - low).reshape(*at.shape, *[1] * (values.ndim - 1))
    return (values[low] * (1 - share) + values[low + 1] * share).mean(axis=0)


def street_scores(picture: np.ndarray, mode: str) -> np.ndarray:
    """For each row, how far it stands out from its neighbours, over how much it varies along its length.

    A line within a chip is broken by every street that it meets. A kerf runs on through them.
    """
    scores, sigma = [], 1.0
    along = ndimage.uniform_filter1d(picture, 3, axis=1, mode=mode)
    while sigma < max(1.1, len(picture) / 40):
        near = ndimage.gaussian_filter1d(along, sigma, axis=0, mode=mode)
        profile = near.mean(axis=1)
        before, after = (
            profile - ndimage.shift(profile, way * 3 * sigma, order=1, mode=_SHIFT[mode]) for way in (1, -1)
        )
        ridge = np.minimum(np.abs(before), np.abs(after)) * (before * after > 0)
        scores.append(ridge / (near.std(axis=1) + 0.05 * picture.std() + 1e-20))
        sigma *= 1.5
    return np.max(scores, axis=0)


_SHIFT = {"wrap": "grid-wrap", "nearest": "nearest"}
