"""Palettes of indexed images: a table of true colours, or a display LUT over intensity values."""

import numpy as np

MIN_GREY_FRACTION = 0.75  # of the distinct colours; SEMs reserve a few entries for coloured annotations
MAX_LUT_STEP, MAX_LUT_CURVATURE = 16, 2  # first and second differences of adjacent entries, in 8-bit levels


def build_lookup_table(colours: np.ndarray, *, is_imagej: bool = False) -> np.ndarray | None:
    """Return the uint8 table, (1 or 3, entry), to apply to the indices, or None if they are intensities already.

    `colours` is the 8-bit palette, shaped (3, entry).
    """
    distinct = np.unique(colours, axis=1)
    if (distinct == distinct[0]).all(axis=0).mean() > MIN_GREY_FRACTION:
        levels = colours.mean(axis=0, keepdims=True).astype(np.uint8)
        # ImageJ stores display gamma as an ascending grey LUT, which would shift the measured edges.
        return None if is_imagej and _is_ramp(colours) and (np.diff(levels.astype(int)) >= 0).all() else levels
    return None if _is_ramp(colours) else colours.astype(np.uint8)


def _is_ramp(colours: np.ndarray) -> bool:
    """Whether the palette is a continuous curve, as jet or viridis are and the output of colour quantization is not."""
    entry_count = colours.shape[1]
    if entry_count < 64:
        return False
    steps, curvatures = (np.abs(np.diff(colours.astype(int), order)).max(axis=0) for order in (1, 2))
    # Writers pad a short palette with one colour, which is continuous too.
    longest_run = np.diff(np.flatnonzero(steps), prepend=-1, append=entry_count - 1).max()
    return bool(
        longest_run <= entry_count // 4
        and np.quantile(steps, 0.9) <= MAX_LUT_STEP
        and np.quantile(curvatures, 0.75) <= MAX_LUT_CURVATURE
    )
