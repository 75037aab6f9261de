"""Sample everything that the tiles of one simulated wafer share: layout, process, pose, optics and surroundings."""

from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path

import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.layout.vector import Layout, parse_layer
from wafertool.synth.annotations import Annotation, create_annotations
from wafertool.synth.floorplan import draw_floorplan
from wafertool.synth.glow import Glow
from wafertool.synth.mask_defects import MaskDefect, sample_mask_defects
from wafertool.synth.microscope import Microscope
from wafertool.synth.process import Process
from wafertool.synth.texture import Texture
from wafertool.synth.tray import Tray
from wafertool.synth.undrawn import UndrawnStructure, reserve_test_sites, sample_undrawn_structures
from wafertool.synth.wafer_options import WaferOptions
from wafertool.synth.wide_defects import WideDefect, sample_wide_defects


@dataclass(frozen=True)
class WaferModel:
    options: WaferOptions
    layout: Layout
    process: Process
    microscope: Microscope
    radius_um: float | None
    wide_defects: list[WideDefect]
    mask_defects: list[MaskDefect]
    undrawn_layout: Layout | None
    undrawn_structures: list[UndrawnStructure]
    tray: Tray | None
    annotations: list[Annotation]
    metal_grain: Texture | None
    glow: Glow | None


def sample_wafer_model(options: WaferOptions, layout_path: Path) -> WaferModel:
    """Sample a wafer, and write its layout to `layout_path`."""
    design_rng, rng = np.random.default_rng([options.seed, 0]), np.random.default_rng([options.seed, 1, options.wafer])
    # Each optional effect has its own random stream, so that enabling it does not change the others.
    undrawn_rng, mask_rng, tray_rng, glow_rng = np.random.default_rng([options.seed, 4]).spawn(4)
    grain_rng = np.random.default_rng([options.seed, 5, options.wafer])

    photo, pixel_size_um = Window.of((options.height, options.width)), options.pixel_size_um
    quarter_turns, mirrored = int(design_rng.integers(4)), design_rng.random() < 0.3
    size_px = np.array(photo.shape if quarter_turns % 2 and not options.published else photo.shape[::-1])
    radius_px = 0.47 * size_px.min() if options.round else None
    floorplan = draw_floorplan(
        design_rng,
        size_px * _sample_relative_extent(design_rng, options),
        pixel_size_um,
        layers=options.layers,
        designs=options.designs,
        radius_px=radius_px and 0.97 * radius_px,
    )
    if options.undrawn:
        floorplan = reserve_test_sites(undrawn_rng, floorplan)
    floorplan.library.write_gds(layout_path, timestamp=datetime(2000, 1, 1))
    layer_numbers = [parse_layer(name)[0] for name in Layout.read(layout_path).layers]
    process = Process.random(design_rng, layer_numbers, grey=options.grey).overexpose_metal(options.saturation)
    layout = Layout.read(layout_path, layers=[str(number) for number in process.materials])
    materials = {n: replace(material, overlay_px=rng.normal(0, 0.3, 2)) for n, material in process.materials.items()}

    um_to_px = _sample_pose(rng, options, quarter_turns, mirrored)
    if options.published:
        microscope = Microscope.flawless(photo, um_to_px)
        materials = {n: replace(material, overlay_px=np.zeros(2), grain=0.0) for n, material in materials.items()}
    else:
        microscope = Microscope.random(rng, photo, um_to_px, stitched=options.stitched)

    radius_um = radius_px and radius_px * pixel_size_um
    tray = Tray.sample(tray_rng, floorplan, shows_edge_dies=options.undrawn) if options.tray else None
    wide_defects = list(sample_wide_defects(rng, floorplan, um_to_px, photo)) if options.wide_defects else []
    mask_defects = sample_mask_defects(mask_rng, floorplan, layout, wide_defects) if options.mask_defect else []
    undrawn_layout, undrawn_structures = None, list[UndrawnStructure]()
    if options.undrawn:
        undrawn_layout, undrawn_structures = sample_undrawn_structures(
            undrawn_rng,
            floorplan,
            layout,
            mask_defects,
            radius_um=radius_um,
            piece_box_um=tray.piece_box_um if tray else None,
        )
    return WaferModel(
        options=options,
        layout=layout,
        process=replace(process, materials=materials),
        microscope=replace(microscope, distortion=options.distortion),
        radius_um=radius_um,
        wide_defects=wide_defects,
        mask_defects=mask_defects,
        undrawn_layout=undrawn_layout,
        undrawn_structures=undrawn_structures,
        tray=tray,
        annotations=create_annotations(photo, pixel_size_um) if tray else [],
        metal_grain=Texture.sample(grain_rng, (grain_rng.uniform(1.5, 3),) * 2) if options.grain else None,
        glow=Glow.sample(glow_rng, options.glow, process.substrate, grey=options.grey) if options.glow else None,
    )


def _sample_relative_extent(rng: np.random.Generator, options: WaferOptions) -> float:
    """Return the size of the die grid relative to the photo. The tray and the edge dies need a visible border."""
    if options.round:
        return 1.0
    if options.tray or options.undrawn:
        return rng.uniform(0.6, 0.75) if options.tray else rng.uniform(0.7, 0.85)
    return 1.0 if options.published else rng.uniform(0.9, 1.5)


def _sample_pose(rng: np.random.Generator, options: WaferOptions, quarter_turns: int, mirrored: bool) -> np.ndarray:
    """Return the transform from layout µm to photo pixels, without stage errors and distortion."""
    size_px, um = np.array([options.width, options.height]), options.pixel_size_um
    if options.published:
        rng.random(5)  # the samples of a random pose, so that the rest of the stream is the same for every preset
        return affine.translation(*size_px / 2) @ affine.scaling(1 / um, -1 / um)
    # An elongated photo would leave its layout if it were rotated as far as a square one.
    degrees = 90 * quarter_turns + rng.uniform(-5, 5) * size_px.min() / size_px.max()
    offset_px = rng.uniform(-1, 1, 2) * size_px.min() * (0.012 if options.round else 0.04 if options.tray else 0.12)
    return (
        affine.translation(*(size_px / 2 + offset_px))
        @ affine.scaling(*rng.uniform(0.982, 1.018, 2))
        @ affine.rotation(degrees)
        @ affine.scaling((-1 if mirrored else 1) / um, -1 / um)
    )
