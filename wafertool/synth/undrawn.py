"""Structures that are on the wafer but not in its layout: edge dies, test dies, scribe-line structures, dummy fill."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import gdstk
import numpy as np

from wafertool.layout.vector import Layout
from wafertool.synth.floorplan import LETTERING, METAL, PLATING, TRENCH, WAVEGUIDE, Floorplan, rasterize_die
from wafertool.synth.mask_defects import MaskDefect

EDGE_DIE, TEST_DIE, SCRIBE_STRUCTURE, DUMMY_FILL = "edge-die", "test-die", "scribe-structure", "dummy-fill"
DIES_PER_TEST_DIE = 25

type Placement = tuple[str, gdstk.Cell, np.ndarray]  # class, cell and origin in µm


@dataclass(frozen=True)
class UndrawnStructure:
    structure_class: str
    box_um: np.ndarray


def reserve_test_sites(rng: np.random.Generator, floorplan: Floorplan) -> Floorplan:
    """Return `floorplan` without the dies that drop-in test dies replace. Fewer than four dies all remain."""
    count = max(1, len(floorplan.dies) // DIES_PER_TEST_DIE) if len(floorplan.dies) >= 4 else 0
    test_indices = set(rng.choice(len(floorplan.dies), count, replace=False).tolist())
    dies = [die for index, die in enumerate(floorplan.dies) if index not in test_indices]
    library = _build_library(floorplan, [(die.cell, die.box_um[:2]) for die in dies])
    test_sites_um = tuple(floorplan.dies[index].box_um for index in sorted(test_indices))
    return replace(floorplan, library=library, dies=dies, test_sites_um=test_sites_um)


def sample_undrawn_structures(
    rng: np.random.Generator,
    floorplan: Floorplan,
    layout: Layout,
    mask_defects: list[MaskDefect],
    *,
    radius_um: float | None,
    piece_box_um: np.ndarray | None,
) -> tuple[Layout, list[UndrawnStructure]]:
    """Return a layout of the undrawn structures alone, and their boxes, clipped to `piece_box_um`."""
    test_die = _create_test_die(rng, floorplan)
    placements: list[Placement] = [
        *((TEST_DIE, test_die, site_um[:2]) for site_um in floorplan.test_sites_um),
        *_place_edge_dies(rng, floorplan, radius_um),
        *_place_scribe_structures(rng, floorplan),
        *_place_dummy_fill(rng, floorplan, layout, mask_defects),
    ]
    cell_boxes = {cell: np.ravel(np.array(cell.bounding_box())) for cell in {cell for _, cell, _ in placements}}
    structures = []
    for structure_class, cell, origin_um in placements:
        box_um = cell_boxes[cell] + np.tile(origin_um, 2)
        if piece_box_um is not None:
            box_um = box_um.clip(np.tile(piece_box_um[:2], 2), np.tile(piece_box_um[2:], 2))
        if (box_um[:2] < box_um[2:]).all():
            structures.append(UndrawnStructure(structure_class, box_um))
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "undrawn.gds")
        _build_library(floorplan, [(cell, origin_um) for _, cell, origin_um in placements]).write_gds(path)
        return Layout.read(path), structures


def _build_library(floorplan: Floorplan, instances: list[tuple[gdstk.Cell, np.ndarray]]) -> gdstk.Library:
    top = gdstk.Cell("WAFER").add(*(gdstk.Reference(cell, tuple(origin_um)) for cell, origin_um in instances))
    library = gdstk.Library(precision=floorplan.library.precision)
    return library.add(*sorted(top.dependencies(True), key=lambda cell: cell.name), top)


def _create_cell(name: str, boxes_px: list[tuple], pixel_size_um: float) -> gdstk.Cell:
    """Return a cell of the rectangles (layer, x, y, width, height)."""
    rectangles = (gdstk.rectangle((x, y), (x + width, y + height), layer) for layer, x, y, width, height in boxes_px)
    return gdstk.Cell(name).add(*(rectangle.scale(pixel_size_um) for rectangle in rectangles))


def _create_test_die(rng: np.random.Generator, floorplan: Floorplan) -> gdstk.Cell:
    """Return a process control monitor: an array of probe pads, each beside a line grating."""
    width, height = floorplan.die_size_um / floorplan.pixel_size_um
    boxes_px: list[tuple] = []
    for y in np.arange(6, height - 32, 38):
        for x in np.arange(6, width - 62, 66):
            layer, pitch = int(rng.choice([TRENCH, WAVEGUIDE, METAL])), rng.uniform(3, 9)
            boxes_px += [(METAL, x, y, 26, 26), (PLATING, x + 2, y + 2, 22, 22)]
            boxes_px += [(layer, x + offset, y, pitch / 2, 26) for offset in np.arange(30, 56, pitch)]
    return _create_cell("TEST_DIE", boxes_px, floorplan.pixel_size_um)


def _place_edge_dies(rng: np.random.Generator, floorplan: Floorplan, radius_um: float | None) -> Iterator[Placement]:
    """Continue the die grid to the wafer's edge, or by one ring around a rectangular layout."""
    size_um, bounds_um = floorplan.die_size_um, floorplan.bounds_um
    pitch_um, ring_count = size_um + floorplan.street_um, 3 if radius_um else 1
    sites_um = np.array([*(die.box_um for die in floorplan.dies), *floorplan.test_sites_um])[:, :2]
    occupied = np.rint((sites_um - bounds_um[:2]) / pitch_um).astype(int) + ring_count
    is_empty = np.ones(occupied.max(axis=0) + 1 + ring_count, bool)
    is_empty[*occupied.T] = False
    for origin_um in bounds_um[:2] + (np.argwhere(is_empty) - ring_count) * pitch_um:
        if radius_um is None or np.hypot(*np.clip(0, origin_um, origin_um + size_um)) < radius_um:
            yield EDGE_DIE, floorplan.dies[rng.integers(len(floorplan.dies))].cell, origin_um


def _place_scribe_structures(rng: np.random.Generator, floorplan: Floorplan) -> Iterator[Placement]:
    """Put a row of probe pads in the street above each die, and an alignment cross at its upper right corner."""
    um, (width_um, height_um) = floorplan.pixel_size_um, floorplan.die_size_um
    side_px = 0.6 * floorplan.street_um / um
    offsets_px = np.arange(0, rng.uniform(0.3, 0.6) * width_um / um, 1.6 * side_px)
    pads = _create_cell("SCRIBE_PADS", [(METAL, x, 0, side_px, side_px) for x in offsets_px], um)
    bars_px = [(METAL, 0, 0.4 * side_px, side_px, 0.2 * side_px), (METAL, 0.4 * side_px, 0, 0.2 * side_px, side_px)]
    cross = _create_cell("SCRIBE_CROSS", bars_px, um)
    margin_um, left_um = 0.2 * floorplan.street_um, rng.uniform(0.05, 0.2) * width_um
    for die in floorplan.dies:
        yield SCRIBE_STRUCTURE, pads, die.box_um[:2] + np.array([left_um, height_um + margin_um])
        yield SCRIBE_STRUCTURE, cross, die.box_um[2:] + margin_um


def _place_dummy_fill(
    rng: np.random.Generator, floorplan: Floorplan, layout: Layout, mask_defects: list[MaskDefect]
) -> Iterator[Placement]:
    """Fill one region of every second design with metal squares that keep clear of its drawn structures."""
    um, pitch_px = floorplan.pixel_size_um, int(rng.integers(6, 11))
    fill_cells: dict[str, gdstk.Cell] = {}
    for name, die in list({die.cell.name: die for die in floorplan.dies}.items())[::2]:
        is_drawn = rasterize_die(layout, die, um, (TRENCH, WAVEGUIDE, METAL, LETTERING))
        for defect in mask_defects:  # among fill, an extra shape would be indistinguishable
            box_px = ((defect.box_um - np.tile(die.box_um[:2], 2)) / um).astype(int).clip(0)
            is_drawn[box_px[1] : box_px[3], box_px[0] : box_px[2]] = True
        keep_out = cv2.dilate(is_drawn.astype(np.uint8), np.ones((pitch_px + 7, pitch_px + 7), np.uint8))
        top, left = (12 + rng.uniform(0, 0.25, 2) * keep_out.shape).astype(int)
        bottom, right = (rng.uniform(0.75, 1, 2) * keep_out.shape - 12).astype(int)
        centres_yx = np.argwhere(keep_out[top:bottom:pitch_px, left:right:pitch_px] == 0) * pitch_px + (top, left)
        squares_px = [(METAL, x - pitch_px / 4, y - pitch_px / 4, pitch_px / 2, pitch_px / 2) for y, x in centres_yx]
        if squares_px:
            fill_cells[name] = _create_cell(f"{name}_FILL", squares_px, um)
    for die in floorplan.dies:
        if die.cell.name in fill_cells:
            yield DUMMY_FILL, fill_cells[die.cell.name], die.box_um[:2]
