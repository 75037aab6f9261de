"""Denoising that assumes nothing of the picture: cosine transforms of overlapping blocks, at several scales."""

import cv2
import numpy as np

BLOCK_PX = 16
_steps = np.arange(BLOCK_PX)
_COSINES = np.cos(np.pi * np.outer(_steps, _steps + 0.5) / BLOCK_PX)
_COSINES = (_COSINES / np.linalg.norm(_COSINES, axis=1, keepdims=True)).astype(np.float32)


def shrunk(picture: np.ndarray, twin: np.ndarray, threshold: float, keep_mean: bool) -> np.ndarray:
    """Keep what stands out of noise like `twin` by `threshold` spreads. A block's mean must too, unless `keep_mean`."""
    fine = _one_scale(picture, twin, threshold, keep_mean)
    if min(picture.shape) < 8 * BLOCK_PX or picture.size < 64**2:
        return fine
    coarse = shrunk(cv2.pyrDown(picture), cv2.pyrDown(twin), threshold + 0.3, keep_mean)
    # Only the lower half of the coarse scale's band is better than the fine scale's own.
    gain = cv2.GaussianBlur(coarse - cv2.pyrDown(fine), (0, 0), 1.0)
    return fine + cv2.pyrUp(gain, dstsize=picture.shape[::-1])


def _one_scale(picture: np.ndarray, twin: np.ndarray, threshold: float, keep_mean: bool) -> np.ndarray:
    rows, columns = (min(side, 512) // BLOCK_PX * BLOCK_PX for side in twin.shape)
    variances = np.square(_transformed(twin[:rows, :columns], _COSINES)).mean(axis=(0, 2), keepdims=True)
    variances = cv2.blur(variances[0, :, 0], (1, 3))[None, :, None] + np.float32(1e-20)
    height, width = picture.shape
    padded = np.pad(picture, [(BLOCK_PX, BLOCK_PX + -side % BLOCK_PX) for side in picture.shape], "symmetric")
    pilot = None
    for _ in range(2):
        total, weights = np.zeros_like(padded), np.zeros_like(padded)
        for top, left in _OFFSETS:
            here = np.s_[top : top - BLOCK_PX, left : left - BLOCK_PX]
            terms = _transformed(padded[here], _COSINES)
            if pilot is None:
                gain = (np.square(terms) > threshold**2 * variances).astype(np.float32)
            else:
                power = np.square(_transformed(pilot[here], _COSINES))
                gain = power / (power + variances)
            if keep_mean:
                gain[:, 0, :, 0] = 1
            # A block that keeps few terms keeps little noise, and has more say.
            weight = (
                1 / (1 + gain.sum(axis=1, keepdims=True).sum(axis=3, keepdims=True)) if keep_mean else np.float32(1)
            )
            total[here] += _transformed((terms * gain * weight).reshape(padded[here].shape), _COSINES.T).reshape(
                padded[here].shape
            )
            weights[here] += np.broadcast_to(weight, terms.shape).reshape(padded[here].shape)
        pilot = total / np.maximum(weights, 1e-20)
    assert pilot is not None
    return pilot[BLOCK_PX : BLOCK_PX + height, BLOCK_PX : BLOCK_PX + width]


# Eight shifts on a slanted lattice cover as evenly as sixteen on a square one.
_OFFSETS = [(2 * step, 6 * step % BLOCK_PX) for step in range(8)]


def _transformed(picture: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """As (block row, y, block column, x)."""
    rows = basis @ picture.reshape(-1, BLOCK_PX, picture.shape[1])
    return (rows.reshape(-1, BLOCK_PX) @ basis.T).reshape(len(rows), BLOCK_PX, -1, BLOCK_PX)


def deblurred(picture: np.ndarray, blur_px: float) -> np.ndarray:
    """A cautious inverse of a Gaussian blur."""
    if not blur_px:
        return picture
    side = 2 * int(6 * blur_px + 2) + 1
    passed = np.exp(-2 * (np.pi * blur_px) ** 2 * np.add.outer(*[np.fft.fftfreq(side) ** 2] * 2))
    kernel = np.fft.fftshift(np.fft.ifft2(1.06 * passed / (passed**2 + 0.06)).real)
    return cv2.filter2D(picture, -1, kernel.astype(np.float32), borderType=cv2.BORDER_REFLECT)
