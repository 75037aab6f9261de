"""Render one tile of a simulated wafer, with its defect labels."""

import cv2
import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.synth import flaws, glow
from wafertool.synth.annotations import burn_annotations
from wafertool.synth.layout_map import LayoutMap, get_sample_positions
from wafertool.synth.mask_defects import inject_mask_defect
from wafertool.synth.microscope import Field
from wafertool.synth.process import SUPERSAMPLING
from wafertool.synth.tray import EDGE_EXCLUSION_PX
from wafertool.synth.undrawn import DUMMY_FILL
from wafertool.synth.wafer_model import WaferModel
from wafertool.synth.wide_defects import inject_wide_defect

HALO_PX = 8
MAX_GRAIN_CONTRAST = 0.2  # the relative standard deviation of metal brightness at `grain` = 1


def render_tile(wafer: WaferModel, tile: Window) -> tuple[np.ndarray, np.ndarray, list[tuple]]:
    """Return the tile's pixels, its defect labels, and for each label a key that starts with the defect class.

    A defect that spans several tiles has the same key in all of them.
    """
    options, window = wafer.options, tile.grown(HALO_PX + (glow.MAX_RADIUS_PX if wafer.glow else 0))
    rng = np.random.default_rng([options.seed, 2, options.wafer, tile.top, tile.left])
    layout_map = LayoutMap(wafer.microscope, window, options.pixel_size_um)
    bevel = _compute_bevel_profile(wafer, layout_map)
    scene = _create_scene(rng, wafer, tile, layout_map, bevel)

    stains = [inject_wide_defect(scene, defect, layout_map) for defect in wafer.wide_defects]
    defect_keys: list[tuple] = [(defect.defect_class,) for defect in wafer.wide_defects]
    for index, defect in enumerate(wafer.mask_defects):
        if layout_map.intersects(defect.box_um):
            inject_mask_defect(scene, defect, layout_map)
            defect_keys.append((defect.defect_class, index))
    image = _render_with_random_defects(rng, wafer, scene, layout_map)
    defect_keys += [(name, index, tile) for index, name in enumerate(scene.kinds) if index >= len(defect_keys)]
    for stain in stains:
        image *= stain
    if bevel is not None:
        image = cv2.blendLinear(image, np.full_like(image, 0.05), bevel.clip(0, 1), 1 - bevel.clip(0, 1))
    if wafer.tray:
        image = wafer.tray.composite(image, layout_map)

    image = cv2.resize(image, window.shape[::-1], interpolation=cv2.INTER_AREA)
    image = image.mean(axis=2, keepdims=True) if options.grey else image
    photo = wafer.microscope.expose(rng, wafer.glow.apply(image) if wafer.glow else image, window)
    burn_annotations(wafer.annotations, photo, window)
    samples = [scene.labels[i::SUPERSAMPLING, j::SUPERSAMPLING] for i, j in np.ndindex(SUPERSAMPLING, SUPERSAMPLING)]
    labels = np.max(samples, axis=0) * (np.count_nonzero(samples, axis=0) >= len(samples) / 2)
    for annotation in wafer.annotations:
        labels[(annotation.window & window).within(window)] = 0
    interior, dtype = tile.within(window)[1:], np.uint8 if options.bits == 8 else np.uint16
    return np.rint(photo[interior].clip(0, 1) * (2**options.bits - 1)).astype(dtype), labels[interior], defect_keys


def _create_scene(
    rng: np.random.Generator, wafer: WaferModel, tile: Window, layout_map: LayoutMap, bevel: np.ndarray | None
) -> flaws.Scene:
    options, window = wafer.options, layout_map.window
    fine = window.scaled(SUPERSAMPLING)
    is_free = np.zeros(fine.shape, bool)
    is_free[tile.grown(-4).scaled(SUPERSAMPLING).within(fine)] = True
    if bevel is not None:
        is_free &= bevel > 1
    if wafer.tray:
        is_free &= layout_map.compute_depth_px(wafer.tray.piece_box_um) > EDGE_EXCLUSION_PX
    for annotation in wafer.annotations:
        is_free[(annotation.window.grown(3) & window).scaled(SUPERSAMPLING).within(fine)] = False
    is_free &= ~_rasterize_undrawn_boxes(wafer, layout_map, dummy_fill=False)
    grain = cv2.resize(rng.standard_normal((fine.shape[0] // 5, fine.shape[1] // 5), np.float32), fine.shape[::-1])
    grain_contrast = MAX_GRAIN_CONTRAST * options.grain
    return flaws.Scene(
        wafer.process,
        _rasterize_layers(wafer, window),
        grain * 1.5,
        wafer.microscope.film_tint(window, fine.shape),
        is_free,
        wafer.microscope.noise,
        options.grey,
        metal_gain=(1 + grain_contrast * wafer.metal_grain.render(window)).clip(0.1) if wafer.metal_grain else None,
        grain_contrast=grain_contrast,
        may_saturate=bool(options.saturation or options.glow),
        glow=wafer.glow,
    )


def _render_with_random_defects(
    rng: np.random.Generator, wafer: WaferModel, scene: flaws.Scene, layout_map: LayoutMap
) -> np.ndarray:
    options = wafer.options
    expected_count = options.defects_per_mpx * scene.free.sum() / SUPERSAMPLING**2 / 1e6
    classes = flaws.choose_kinds(rng, expected_count, flaws.PUBLISHED_SHARES if options.published else flaws.SHARES)
    # An open in dummy fill would not differ from the layout.
    is_outside_fill = ~_rasterize_undrawn_boxes(wafer, layout_map, dummy_fill=True)
    for defect_class in (name for name in classes if name in flaws.IN_MATERIAL):
        flaws.plant_in_material(rng, scene, defect_class, is_outside_fill)
    image = scene.paint(scene.window)
    if options.published and options.defects_per_mpx:
        flaws.burn_lettering(rng, scene, image)
    for defect_class in (name for name in classes if name not in flaws.IN_MATERIAL):
        flaws.plant_on_surface(rng, scene, image, defect_class)
    return image


def _rasterize_undrawn_boxes(wafer: WaferModel, layout_map: LayoutMap, *, dummy_fill: bool) -> np.ndarray:
    """Return a mask of the boxes of the dummy fill, or of all other undrawn structures."""
    mask = np.zeros(layout_map.window.scaled(SUPERSAMPLING).shape, bool)
    for structure in wafer.undrawn_structures:
        if (structure.structure_class == DUMMY_FILL) == dummy_fill and layout_map.intersects(structure.box_um):
            mask |= layout_map.compute_depth_px(structure.box_um) > -2
    return mask


def _rasterize_layers(wafer: WaferModel, window: Window) -> np.ndarray:
    """Return the coverage as imaged: each layer with its overlay error, each field with its stage error."""
    fine = window.scaled(SUPERSAMPLING)
    coverage = np.zeros((len(wafer.layout.layers), *fine.shape), np.uint8)
    for field, part in wafer.microscope.parts(window):
        fine_part = part.scaled(SUPERSAMPLING)
        source_window, source_xy = fine_part.grown(4), None
        if wafer.microscope.distortion:
            source_xy = wafer.microscope.undistort(field, get_sample_positions(part)) * SUPERSAMPLING
            source_window = Window.around(source_xy.reshape(-1, 2)).grown(4)
            source_xy = (source_xy - source_window.corners_xy[0] - 0.5).astype(np.float32)
        layers = _rasterize_field(wafer, field, source_window)
        for target, layer, material in zip(coverage, layers, wafer.process.materials.values(), strict=True):
            if not layer.any():
                continue
            overlay = material.overlay_px * SUPERSAMPLING
            if source_xy is None:
                warped = cv2.warpAffine(layer, affine.translation(*(overlay - 4))[:2], fine_part.shape[::-1])
            else:
                x, y = np.moveaxis(source_xy - overlay.astype(np.float32), 2, 0)
                warped = cv2.remap(layer, x, y, cv2.INTER_LINEAR)
            target[fine_part.within(fine)] = warped
    return coverage


def _rasterize_field(wafer: WaferModel, field: Field, fine_window: Window) -> np.ndarray:
    um_to_fine = affine.scaling(SUPERSAMPLING) @ field.um_to_px
    coverage = wafer.layout.draw(um_to_fine, fine_window)
    if undrawn := wafer.undrawn_layout:
        undrawn_layers = dict(zip(undrawn.layers, undrawn.draw(um_to_fine, fine_window), strict=True))
        for name, layer in zip(wafer.layout.layers, coverage, strict=True):
            np.maximum(layer, undrawn_layers.get(name, 0), out=layer)
    return coverage


def _compute_bevel_profile(wafer: WaferModel, layout_map: LayoutMap) -> np.ndarray | None:
    """Return 0 on the chuck, 0 to 1 across the bevel, 1 in the edge exclusion and 2 within, or None if not round."""
    if wafer.radius_um is None:
        return None
    if wafer.microscope.distortion:
        x, y = layout_map.xy_um
    else:
        fine = layout_map.window.scaled(SUPERSAMPLING)
        to_fine = affine.translation(-fine.left, -fine.top) @ affine.scaling(SUPERSAMPLING) @ wafer.microscope.um_to_px
        (xx, xy, x0), (yx, yy, y0) = np.linalg.inv(to_fine)[:2].astype(np.float32)
        rows, columns = np.arange(fine.shape[0], dtype=np.float32)[:, None], np.arange(fine.shape[1], dtype=np.float32)
        x, y = xx * columns + (xy * rows + x0), yx * columns + (yy * rows + y0)
    radius, has_notch = float(wafer.radius_um), wafer.options.seed % 2
    mark_depth_um = np.sqrt(x * x + (y + radius) ** 2) - 0.02 * radius if has_notch else y + 0.975 * radius
    depth_px = np.minimum(radius - np.sqrt(x * x + y * y), mark_depth_um) / wafer.options.pixel_size_um
    bevel_px = 3 + wafer.options.seed % 7 * 1.5
    return np.where(depth_px > bevel_px + 24, np.float32(2), (depth_px / bevel_px).clip(0, 1))
