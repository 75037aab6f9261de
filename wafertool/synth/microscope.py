"""A scanning microscope and its faults: stage errors, vignetting, exposure, focus and noise."""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.windows import Window


@dataclass(frozen=True)
class Field:
    window: Window
    um_to_px: np.ndarray
    exposure: np.ndarray
    blur_px: float


@dataclass(frozen=True)
class Microscope:
    um_to_px: np.ndarray  # without stage errors
    fields: list[Field]
    vignetting: float  # the light lost in a field's corners
    noise: float  # its spread at half of full brightness
    drift: np.ndarray  # a row a wave of film colour: frequency in x and y, phase, amplitude in R, G and B
    distortion: float = 0.0  # k of the radial model in `undistort`

    @classmethod
    def random(cls, rng: np.random.Generator, photo: Window, um_to_px: np.ndarray, *, stitched: bool) -> "Microscope":
        width = int(rng.uniform(600, 1300))
        size = (int(width * rng.uniform(0.65, 1.0)), width) if stitched else photo.grown(8).shape
        stage_px, exposure, blur_px = rng.uniform(0.5, 2.2), rng.uniform(0.005, 0.035), rng.uniform(0.5, 1.0)
        camera_degrees = rng.normal(0, 0.04)
        fields = []
        for window in photo.blocks(*size):
            whole = Window.of(size, window.top, window.left)
            about_centre = affine.translation(*whole.centre_xy)
            error = affine.translation(*rng.normal(0, stage_px, 2).clip(-5, 5)) @ affine.rotation(camera_degrees)
            moved = about_centre @ error @ np.linalg.inv(about_centre) @ um_to_px if stitched else um_to_px
            gain = 1 + rng.normal(0, exposure) + rng.normal(0, exposure / 5, 3)
            fields.append(Field(whole, moved, gain, blur_px * rng.uniform(0.93, 1.07)))
        angle, wavelength = rng.uniform(0, 2 * np.pi, 8), rng.uniform(1000, 5000, 8)
        tint = np.outer(rng.uniform(0.5, 1, 8), rng.normal(0, 1, 3).clip(-1.5, 1.5)) * rng.uniform(0.005, 0.022)
        waves = np.column_stack([np.cos(angle) / wavelength, np.sin(angle) / wavelength, rng.random(8), tint])
        return cls(um_to_px, fields, rng.uniform(0.02, 0.16), rng.uniform(0.008, 0.026), waves)

    @classmethod
    def flawless(cls, photo: Window, um_to_px: np.ndarray) -> "Microscope":
        """But for the noise that gives the paper's squared error."""
        return cls(um_to_px, [Field(photo.grown(8), um_to_px, np.ones(3), 0.4)], 0.0, 0.05, np.zeros((1, 6)))

    def parts(self, window: Window, *, extend: bool = False) -> Iterator[tuple[Field, Window]]:
        """Yield the fields within `window` and their parts of it.

        The top and left fields extend outward to cover a halo. With `extend`, so do the bottom and right ones.
        """
        last = self.fields[-1].window
        for field in self.fields:
            box = field.window
            bottom = window.bottom if extend and box.bottom == last.bottom else box.bottom
            right = window.right if extend and box.right == last.right else box.right
            if part := Window(box.top or window.top, box.left or window.left, bottom, right) & window:
                yield field, part

    def undistort(self, field: Field, xy_px: np.ndarray) -> np.ndarray:
        """Return where an ideal lens would image the points `xy_px` (..., 2): c + (p - c)(1 + k r²).

        c is the centre of `field`, and r is |p - c| in units of its half diagonal.
        """
        if not self.distortion:
            return xy_px
        offset = xy_px - field.window.centre_xy
        squared_radius = (offset[..., :1] ** 2 + offset[..., 1:] ** 2) / (np.hypot(*field.window.shape) / 2) ** 2
        return xy_px + self.distortion * np.minimum(squared_radius, 2) * offset  # bounded far outside the field

    def to_layout(self, xy_px: np.ndarray) -> np.ndarray:
        """Return the layout position in µm that one photo position shows."""
        field = self._find_field(xy_px)
        return affine.apply(np.linalg.inv(field.um_to_px), self.undistort(field, xy_px))

    def to_photo(self, xy_um: np.ndarray) -> np.ndarray:
        """Return the photo position of one layout position, inverting the distortion by fixed-point iteration."""
        field = self._find_field(affine.apply(self.um_to_px, xy_um))
        xy_px = ideal_px = affine.apply(field.um_to_px, xy_um)
        for _ in range(8 if self.distortion else 0):
            xy_px = xy_px + ideal_px - self.undistort(field, xy_px)
        return xy_px

    def _find_field(self, xy_px: np.ndarray) -> Field:
        """Return the field at `xy_px`, or the nearest one. Fields form a regular grid in row-major order."""
        first, last = self.fields[0].window, self.fields[-1].window
        size = np.array(first.shape)
        max_index = np.array([last.top - first.top, last.left - first.left]) // size
        row, column = np.clip((xy_px[::-1] - (first.top, first.left)) // size, 0, max_index).astype(int)
        return self.fields[row * (max_index[1] + 1) + column]

    def film_tint(self, window: Window, shape: tuple[int, ...]) -> np.ndarray:
        """The drift of film colour over `window`, as (y, x, RGB) of `shape`."""
        steps = (np.arange(64) + 0.5) / 64
        x, y = np.meshgrid(window.left + steps * window.shape[1], window.top + steps * window.shape[0])
        phase = np.stack([x, y, np.ones_like(x)], axis=-1) @ self.drift[:, :3].T
        tint = 1 + np.sin(2 * np.pi * phase) @ self.drift[:, 3:]
        return cv2.resize(tint.astype(np.float32), shape[::-1], interpolation=cv2.INTER_LINEAR)

    def expose(self, rng: np.random.Generator, scene: np.ndarray, window: Window) -> np.ndarray:
        """The (y, x, channel) scene as the camera records it."""
        photo = np.zeros_like(scene)
        for field, part in self.parts(window):
            here = part.within(window)[1:]
            y = (np.arange(part.top, part.bottom) - field.window.centre_xy[1]) / field.window.shape[0]
            x = (np.arange(part.left, part.right) - field.window.centre_xy[0]) / field.window.shape[1]
            light = (1 - 2 * self.vignetting * (y[:, None] ** 2 + x**2)).astype(np.float32)
            blurred = np.atleast_3d(cv2.GaussianBlur(scene, (0, 0), field.blur_px))[here]
            photo[here] = blurred * light[..., None] * field.exposure[: scene.shape[2]].astype(np.float32)
        spread = self.noise * np.sqrt(0.2 + 1.6 * photo.clip(0))  # read noise and shot noise
        return photo + np.float32(spread) * rng.standard_normal(photo.shape, np.float32)
