"""Lengths with units. Inside wafertool every length is in µm."""

import math
import re
from dataclasses import dataclass

UM_PER_UNIT = {
    "pm": 1e-6,
    "å": 1e-4,
    "angstrom": 1e-4,
    "nm": 1e-3,
    "nanometer": 1e-3,
    "um": 1.0,
    "µm": 1.0,  # the micro sign
    "μm": 1.0,  # the Greek letter
    "micron": 1.0,
    "microns": 1.0,
    "micrometer": 1.0,
    "mm": 1e3,
    "millimeter": 1e3,
    "cm": 1e4,
    "centimeter": 1e4,
    "inch": 25400.0,
    "m": 1e6,
    "meter": 1e6,
}


@dataclass(frozen=True)
class PixelSize:
    x_um: float
    y_um: float
    origin: str = "given"  # which tag or option said so

    @classmethod
    def square(cls, um: float, origin: str = "given") -> "PixelSize":
        return cls(um, um, origin)

    @property
    def area_um2(self) -> float:
        return self.x_um * self.y_um


def parse_length(text: str) -> float:
    """Return `3.7um`, `0.8 nm` or a bare number of µm, in µm."""
    match = re.fullmatch(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(\S*)\s*", text.lower())
    if match and (unit := UM_PER_UNIT.get(match[2] or "um")) and math.isfinite(um := float(match[1]) * unit):
        return um
    raise ValueError(f"{text!r} is not a length. Write it like 3.7um, 0.8nm or 2mm.")
