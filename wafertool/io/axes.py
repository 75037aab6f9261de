"""Named array axes: which are spatial, which are channels, and which enumerate the frames of a stack."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from wafertool.errors import WafertoolError

# What a reader does with a stack: raise an error, return each frame, or return unlabelled pages as channels.
StackMode = Literal["reject", "frames", "layers"]

CHANNEL_AXES = ("C", "S")
PAGE_AXES = ("I", "Q")  # tifffile's codes for an axis that the file does not label
AXIS_NOUNS = {"T": "time points", "Z": "Z planes", "R": "positions", "M": "positions", "I": "pages", "Q": "pages"}


@dataclass(frozen=True)
class Axes:
    """Upper-case axis names, as tifffile's codes, with their lengths."""

    names: tuple[str, ...]
    shape: tuple[int, ...]

    def relabel_pages_as_channels(self) -> "Axes":
        """Z is included because ImageJ saves a plain stack as slices."""
        return Axes(tuple("C" if name in (*PAGE_AXES, "Z") else name for name in self.names), self.shape)

    def get_length(self, *names: str) -> int:
        """Return the product of the lengths of the axes called `names`."""
        return math.prod(length for name, length in zip(self.names, self.shape, strict=True) if name in names)

    def describe_stack(self) -> list[str]:
        """Return a phrase such as `2 time points (axis T)` for each frame axis that is longer than 1."""
        return [
            f"{length} {AXIS_NOUNS.get(name, 'frames')}" + ("" if name in PAGE_AXES else f" (axis {name})")
            for name, length in zip(self.names, self.shape, strict=True)
            if length > 1 and _is_frame_axis(name)
        ]

    def iterate_frames(self) -> Iterator[tuple[int | slice, ...]]:
        """Yield the array index of each frame, in storage order."""
        is_frame_axis = [_is_frame_axis(name) for name in self.names]
        for index in np.ndindex(*np.where(is_frame_axis, self.shape, 1).astype(int)):
            yield tuple(value if flag else slice(None) for value, flag in zip(index, is_frame_axis, strict=True))

    def transpose_to_cyx(self, frame: np.ndarray) -> np.ndarray:
        """Return `frame`, selected by an index from `iterate_frames`, as (channel, y, x)."""
        names = [name for name in self.names if not _is_frame_axis(name)]
        frame = np.moveaxis(frame, (names.index("Y"), names.index("X")), (-2, -1))
        return frame.reshape(-1, *frame.shape[-2:])


def _is_frame_axis(name: str) -> bool:
    return name not in ("Y", "X", *CHANNEL_AXES)


def check_single_frame(path: Path, frame_count: int, stack_phrases: Sequence[str], mode: StackMode) -> None:
    if frame_count > 1 and mode != "frames":
        raise WafertoolError(
            f"{path}: contains {' × '.join(stack_phrases)}, but a single image is required. Save each frame as a "
            "separate file, for example with ImageJ's File > Save As > Image Sequence."
        )


def is_preview_name(name: str) -> bool:
    """Whether a scanner gives this name to an image that accompanies the scan."""
    return name.strip().lower().removesuffix(" image") in ("thumbnail", "preview", "label", "macro")
