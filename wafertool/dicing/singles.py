"""Chips that each have a picture of their own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from wafertool.compute.blocks import map_blocks
from wafertool.dicing.chips import Chip, Photo, opened
from wafertool.dicing.lines import straightened, street_scores
from wafertool.dicing.rim import off_wafer, share_on_wafer
from wafertool.dicing.section import Sections
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.io.depth import grey

WORKING_PX = 640
MIN_STREET_SCORE = 0.8
OUTER_SHARE = 0.36  # of the picture, at either end, in which a street is sought
MAX_PIXELS = 64e6

_ROW, _COL = r"(?P<row>-?\d+)", r"(?P<col>-?\d+)"
_USUAL_NAMES = (
    rf"(?=.*(?<![a-z])(?:row|r|y)[_ ]?{_ROW})(?=.*(?<![a-z])(?:column|col|c|x)[_ ]?{_COL})",
    r"(?P<row>\d+)\D+(?P<col>\d+)\D*$",
)


def addresses(paths: Sequence[Path], pattern: str | None) -> list[tuple[int, int]]:
    """Row and column from each name: by a pattern like `chip_{row}_{col}`, or else as in r3_c4, x4_y3 or 3_4."""
    if pattern and sorted(re.findall(r"\{(row|col)\}", pattern)) != ["col", "row"]:
        raise WafertoolError(f"The pattern {pattern!r} needs {{row}} and {{col}}, once each.")
    own = re.escape(pattern or "").replace(r"\{row\}", _ROW).replace(r"\{col\}", _COL).replace(r"\*", ".*?")
    found: dict[tuple[int, int], Path] = {}
    for path in paths:
        tries = (
            [re.search(own, path.name, re.I)]
            if pattern
            else [re.search(each, path.stem, re.I) for each in _USUAL_NAMES]
        )
        match = next((each for each in tries if each), None)
        if not match and (pattern or len(paths) > 1):
            raise WafertoolError(
                f"{path}: its name tells no row and column. Pass a --pattern like 'chip_{{row}}_{{col}}'. "
                "Photos of whole wafers go one to a run."
            )
        address = (int(match["row"]), int(match["col"])) if match else (0, 0)
        if address in found:
            raise WafertoolError(f"{path} and {found[address]} both name the chip {address}. Keep to one wafer.")
        found[address] = path
    return list(found)


@dataclass(frozen=True)
class _Survey:
    scores: tuple[np.ndarray, np.ndarray]  # of the columns and of the rows
    to_photo: np.ndarray


def place_singles(photos: Sequence[Photo], places: Sequence[tuple[int, int]]) -> list[Chip]:
    """Each chip with its corners roughly on the kerfs. All are taken to be of one size."""
    surveys = list(map_blocks(_survey, photos, "Searching"))
    pitches = [
        np.median([np.ptp(_pair(each.scores[axis])) * np.linalg.norm(each.to_photo[:2, axis]) for each in surveys])
        for axis in range(2)
    ]
    chips = []
    for index, (survey, place) in enumerate(zip(surveys, places, strict=True)):
        (left, right), (top, bottom) = pairs = [
            _pair(survey.scores[axis], pitches[axis] / np.linalg.norm(survey.to_photo[:2, axis])) for axis in range(2)
        ]
        corners = affine.apply(survey.to_photo, affine.box_corners([left, top, right, bottom]) + 0.5)
        clear = min(survey.scores[axis][pairs[axis]].mean() for axis in range(2)) >= MIN_STREET_SCORE
        chips.append(Chip(index, *place, corners, found=(bool(clear) or len(photos) > 1,) * 4))
    return chips


def read_single(photo: Photo) -> np.ndarray:
    image = opened(photo)
    if not 48**2 <= np.prod(image.shape[1:], dtype=float) <= MAX_PIXELS or min(image.shape[1:]) < 32:
        raise WafertoolError(
            f"{image.name}: shows no grid of chips, and the picture of one chip has from 48 to 8,000 px a side."
        )
    return grey(image.read())


def _survey(photo: Photo) -> _Survey:
    picture = read_single(photo)
    size = np.minimum(picture.shape[::-1], np.array(picture.shape[::-1]) * WORKING_PX // min(picture.shape))
    upright, back = straightened(cv2.resize(picture, size.tolist(), interpolation=cv2.INTER_AREA))
    scores = street_scores(upright.T, "nearest"), street_scores(upright, "nearest")
    return _Survey(scores, affine.scaling(*picture.shape[::-1] / size) @ back)


def _pair(scores: np.ndarray, pitch: float | None = None) -> np.ndarray:
    """The best street near each end; or, given their distance, the best two that keep to it."""
    outer = int(OUTER_SHARE * len(scores))
    if pitch is None or round(pitch) >= len(scores) - 1:
        return np.array([scores[:outer].argmax(), len(scores) - outer + scores[-outer:].argmax()])
    apart, play = round(pitch), max(1, round(0.012 * pitch))
    near = ndimage.maximum_filter1d(scores, 2 * play + 1) + 0.3 * scores
    first = int((near[:-apart] + near[apart:]).argmax())
    return np.array([first, first + apart])


def mark_border_chips(photos: Sequence[Photo], chips: list[Chip], sections: Sections) -> list[Chip]:
    return list(map_blocks(partial(_marked, photos, sections), chips, "Finding the rim"))


def _marked(photos: Sequence[Photo], sections: Sections, chip: Chip) -> Chip:
    off = off_wafer(read_single(photos[chip.photo]), 0.0, sections)
    # Much chuck in the picture also misleads the search for streets.
    return replace(chip, whole=share_on_wafer(chip, off, sections) == 1 and off.mean() < 0.15)
