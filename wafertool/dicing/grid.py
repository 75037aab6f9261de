"""The chips in a photo of a wafer."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import ndimage

from wafertool.compute.blocks import map_blocks
from wafertool.dicing.chips import Chip
from wafertool.dicing.lines import folded, row_pitch, straightened, street_scores
from wafertool.dicing.rim import off_wafer, share_on_wafer
from wafertool.dicing.section import Sections, fit_sections, settled
from wafertool.errors import WafertoolError
from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.io.depth import grey
from wafertool.io.overview import overview
from wafertool.io.raster import Raster

OVERVIEW_PX = 3200
MIN_STREET_SCORE = 1.0
MAX_CHIPS = 500_000


def lay_grid(photo: Raster, width_px: float | None) -> tuple[list[Chip], Sections] | None:
    """Every chip at its nominal place. None if the photo shows no grid."""
    factor = int(np.ceil(np.sqrt(np.prod(photo.shape[1:], dtype=float)) / OVERVIEW_PX))
    small = grey(overview(photo, factor))
    if (lattice := _lattice(small)) is None:
        return None
    to_photo = affine.scaling(factor) @ lattice
    places = Window.around(affine.apply(np.linalg.inv(to_photo), photo.window.corners_xy))
    if np.prod(places.shape) > MAX_CHIPS:
        raise WafertoolError(f"{photo.name}: shows more than the limit of {MAX_CHIPS:,} chips. Take a part of it.")
    chips = [Chip(0, cell.top, cell.left, affine.apply(to_photo, cell.corners_xy)) for cell in places.blocks(1)]
    # Those nearest the middle of the structure are surely on the wafer.
    busy = np.abs(np.diff(small[::3, ::3], axis=0)) ** 2
    middle = np.array(ndimage.center_of_mass(busy))[::-1] * 3 * factor
    shown = [chip for chip in chips if (Window.around(chip.corners) & photo.window) == Window.around(chip.corners)]
    inner = sorted(shown, key=lambda chip: np.linalg.norm(chip.corners.mean(axis=0) - middle))[
        : max(4, len(shown) // 3)
    ]
    if not inner or (sections := fit_sections([photo], sorted(inner, key=_address), width_px)) is None:
        return None
    side = max(2, min(small.shape) // 30)
    chuck = np.median([small[rows, columns] for rows in np.s_[:side, -side:] for columns in np.s_[:side, -side:]])
    off = off_wafer(small, float(chuck), sections, 1 / factor)
    shares = [share_on_wafer(chip, off, sections, 1 / factor) for chip in chips]
    chips = [replace(chip, whole=share == 1) for chip, share in zip(chips, shares, strict=True) if share > 0.05]
    if not any(chip.whole for chip in chips):
        return None
    top, left = np.min([_address(chip) for chip in chips], axis=0).tolist()
    return [replace(chip, row=chip.row - top, col=chip.col - left) for chip in chips], sections


def _address(chip: Chip) -> tuple[int, int]:
    return chip.row, chip.col


def _lattice(picture: np.ndarray) -> np.ndarray | None:
    """The transform that takes whole numbers to where streets cross."""
    if min(picture.shape) < 32 or np.ptp(picture) == 0:
        return None
    upright, back = straightened(picture)
    pitch_y, pitch_x = row_pitch(upright), row_pitch(upright.T)
    if not pitch_x or not pitch_y:
        return None
    cell = folded(folded(upright, pitch_y).T, pitch_x).T
    scores = street_scores(cell.T, "wrap"), street_scores(cell, "wrap")
    if min(each.max() for each in scores) < MIN_STREET_SCORE:
        return None
    phase = [(each.argmax() + 0.5) / len(each) for each in scores]
    return back @ affine.scaling(pitch_x, pitch_y) @ affine.translation(*phase)


def settle_grid(photo: Raster, chips: list[Chip], sections: Sections) -> list[Chip]:
    """Where a stitched photo drifts too far from the grid, chips are sought again from their neighbours' places."""
    nominal = {_address(chip): chip for chip in chips}
    placed, wanted = dict(nominal), [chip for chip in chips if chip.whole]
    drifts: dict[tuple[int, int], np.ndarray] = {}
    while wanted:
        news = set()
        for chip in map_blocks(partial(settled, [photo], sections), wanted, "Centring"):
            placed[address := _address(chip)] = chip
            if all(chip.found):
                drifts[address] = (chip.corners - nominal[address].corners).mean(axis=0)
                news.add(address)
        wanted = []
        for (row, col), chip in nominal.items():
            near = [(row + 1, col), (row - 1, col), (row, col + 1), (row, col - 1)]
            if chip.whole and (row, col) not in drifts and news.intersection(near):
                drift = np.mean([drifts[each] for each in near if each in drifts], axis=0)
                wanted.append(replace(chip, corners=chip.corners + drift))
    return list(placed.values())
