"""From the fixations of the attention model to a chip's streets."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from wafertool.compute.blocks import map_blocks
from wafertool.compute.devices import current_device
from wafertool.dicing.attention import PICTURE_PX, Attention, usual_sketches, usual_suppression
from wafertool.dicing.chips import CHIP_MARGIN, Chip, Photo, Surroundings, evenly, opened
from wafertool.dicing.lines import straightened
from wafertool.dicing.singles import read_single
from wafertool.geometry import affine
from wafertool.io.depth import grey, white_of
from wafertool.io.images import image_files
from wafertool.io.plots import plotting

BATCH, PICTURED = 12, 12


def attention_model(sketches: Path | None, suppression: Path | None) -> Attention:
    """`suppression` is a picture that is black where streets are not to be sought, and white where they are."""
    drawn = [grey(opened(path).read()) for path in image_files([sketches])] if sketches else usual_sketches()
    image = opened(suppression) if suppression else None
    bias = grey(image.read()) / white_of(image) / 2 - 0.25 if image else usual_suppression()
    return Attention(drawn, bias, current_device())


def fixate(
    model: Attention, photos: Sequence[Photo], chips: list[Chip], *, singles: bool, picture: Path | None = None
) -> list[Chip]:
    """The chips with their streets where the model looked. In a wafer's photo, the grid says where to cut each out."""
    batches = [chips[start : start + BATCH] for start in range(0, len(chips), BATCH)]
    look = partial(_look, model, photos, singles)
    seen = [each for batch in map_blocks(look, batches, "Attending") for each in batch]
    if picture:
        some = evenly(list(zip(chips, seen, strict=True)), PICTURED)
        _plot(picture, [(chip, _view(photos, singles, chip)[0], places) for chip, (_, places) in some])
    return [chip for chip, _ in seen]


def _view(photos: Sequence[Photo], singles: bool, chip: Chip) -> tuple[np.ndarray, np.ndarray]:
    """The upright picture of a chip, and the transform from shares of it to the photo."""
    if singles:
        upright, back = straightened(read_single(photos[chip.photo]))
        return upright, back @ affine.scaling(*upright.shape[::-1])
    around = Surroundings(photos[chip.photo], chip, 1.5 * CHIP_MARGIN * max(chip.length(0), chip.length(2)))
    to_unit = affine.translation(-CHIP_MARGIN, -CHIP_MARGIN) @ affine.scaling(1 + 2 * CHIP_MARGIN)
    return around.whole((PICTURE_PX, PICTURE_PX)), chip.from_unit() @ to_unit


def _look(model: Attention, photos: Sequence[Photo], singles: bool, chips: list[Chip]) -> list[tuple[Chip, np.ndarray]]:
    pictures, transforms = zip(*(_view(photos, singles, chip) for chip in chips), strict=True)
    return [
        (_framed(chip, places, to_photo), places)
        for chip, places, to_photo in zip(chips, model.fixations(pictures), transforms, strict=True)
    ]


def _framed(chip: Chip, places: np.ndarray, to_photo: np.ndarray) -> Chip:
    """Each side takes the first fixation on it. One in the middle of the chip is on no street."""
    lines: dict[int, float] = {}
    for place in places[np.abs(places - 0.5).max(axis=1) >= 0.2]:
        axis = int(np.abs(place - 0.5).argmax())
        lines.setdefault(2 * (1 - axis) + int(place[axis] > 0.5), place[axis])
    top, bottom, left, right = (lines.get(side, 1 - lines.get(side ^ 1, (0.88, 0.12)[side % 2])) for side in range(4))
    corners = affine.apply(to_photo, affine.box_corners([left, top, right, bottom]))
    return replace(chip, corners=corners, found=tuple(side in lines for side in range(4)))


def _plot(output: Path, seen: list[tuple[Chip, np.ndarray, np.ndarray]]) -> None:
    columns = min(4, len(seen))
    rows = -(-len(seen) // columns)
    with plotting(output, (2.8 * columns, 3 * rows)) as figure:
        for number, (chip, picture, places) in enumerate(seen, 1):
            axes = figure.add_subplot(rows, columns, number, title=f"row {chip.row}, column {chip.col}")
            axes.imshow(picture, cmap="gray", extent=(0, 1, 1, 0))
            axes.plot(*places.T, "o-", color="#ffb000", markersize=14, linewidth=1)
            for order, place in enumerate(places, 1):
                axes.annotate(str(order), place, ha="center", va="center")
            axes.set_axis_off()
