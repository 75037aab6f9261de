"""A design in a photo's own grid, drawn on demand or stored as an artifact."""

from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from wafertool.compute.blocks import blocks_of, run_blocks
from wafertool.errors import WafertoolError
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.io.artifacts import check_image_output, open_artifact, writing_artifact
from wafertool.io.images import open_image, open_photo
from wafertool.io.omezarr import ZarrTarget
from wafertool.io.provenance import new_record
from wafertool.io.raster import Raster
from wafertool.io.tables import Table
from wafertool.layout.bitmap import BitmapDesign
from wafertool.layout.design import Design, open_design
from wafertool.registration.alignment import Aligned, Alignment, DrawnRaster
from wafertool.registration.global_alignment import AlignmentError, PoseHints
from wafertool.registration.overlay import write_pose_overlay
from wafertool.registration.register import register
from wafertool.registration.valid_area import Exclusion


@dataclass(frozen=True)
class AlignOptions:
    pixel_size_um: float | None = None  # of the photo; it narrows the search. By default, what its file states
    layers: list[str] | None = None
    cell: str | None = None
    near_um: tuple[float, float] | None = None  # the rough layout position of the photo's centre
    points: Path | None = None  # a table of x_px, y_px, x_um, y_um
    edge_exclusion_um: float = 0.0  # from the sample's rim, or else from the layout's bounds
    exclusions: tuple[Exclusion, ...] = ()

    def to_record(self) -> dict[str, Any]:
        return asdict(self) | {"points": self.points and self.points.name}


def align_photo(
    layout: Path,
    photo: Path,
    options: AlignOptions | None = None,
    *,
    design: Design | None = None,
    overlay: Path | None = None,
) -> Aligned:
    """Find the layout in the photo. `design` is the layout, if it is open already.

    Nothing is written, except an image of the best pose to `overlay` if the photo is refused.
    """
    options = options or AlignOptions()
    image = open_photo(photo)
    pixel_size = PixelSize.square(options.pixel_size_um) if options.pixel_size_um else image.pixel_size
    columns = ("x_px", "y_px", "x_um", "y_um")
    points = Table.read(options.points, columns).numbers(*columns) if options.points else None
    design = design or open_design(layout, cell=options.cell, layers=options.layers, pixel_size=pixel_size)
    is_unscaled = False
    if pixel_size is None and isinstance(design, BitmapDesign):
        # A raster design is most often a template taken at the photo's own scale.
        is_unscaled = design.image.pixel_size is None
        pixel_size = replace(design.image.pixel_size or PixelSize.square(1.0), origin="the design")
    excluded_layers = sorted({layer for exclusion in options.exclusions for layer in exclusion.layers})
    pixel_boxes = tuple(each.box_px for each in options.exclusions if each.box_px and not (each.layers or each.box_um))
    if is_unscaled and (options.edge_exclusion_um or any(each.box_um or each.within_um for each in options.exclusions)):
        raise WafertoolError(f"{photo}: its scale is unknown, and the exclusions have lengths. Pass --pixel-size.")
    try:
        alignment = register(
            design,
            image,
            PoseHints(pixel_size, options.near_um, points, pixel_boxes),
            exclusions=options.exclusions,
            exclusion_layers=open_design(layout, cell=options.cell, layers=excluded_layers, pixel_size=pixel_size)
            if excluded_layers
            else None,
            edge_exclusion_um=options.edge_exclusion_um,
        )
    except AlignmentError as error:
        if overlay is None or error.um_to_px is None:
            raise
        write_pose_overlay(overlay, design, image, error.um_to_px)
        raise AlignmentError(f"{error} The best pose is drawn in {overlay}.", error.um_to_px) from None
    if isinstance(design, BitmapDesign) and design.image.pixel_size is None:
        # Such a design took its scale from the photo, so the fit says nothing of lengths.
        alignment = replace(alignment, pixel_size=None if is_unscaled else pixel_size)
    sources = {"layout": layout, "photo": photo}
    return Aligned(DrawnRaster(design, alignment), design.layers, options.cell, image, alignment, sources)


def get_overlay_path(output: Path) -> Path:
    """Where the best pose is drawn if the run that would write `output` is refused."""
    output = output.absolute()
    return output.with_name(f"{output.name}.refused.png")


def align(layout: Path, photo: Path, output: Path, options: AlignOptions | None = None) -> Path:
    """Write the layout's coverage in the photo's grid, with the transform, the local shifts and the valid area."""
    check_image_output(output)
    options = options or AlignOptions()
    aligned = align_photo(layout, photo, options, overlay=get_overlay_path(output))
    record = new_record("aligned", output, aligned.sources, options.to_record())
    record |= {"layers": aligned.layers, "alignment": aligned.alignment.to_record()}
    coverage = aligned.coverage
    with writing_artifact(
        output, record, coverage.shape, np.uint8, coverage.pixel_size, {"valid": np.uint8}
    ) as targets:
        run_blocks(partial(_write_block, coverage, aligned.alignment, targets), blocks_of(coverage.window), "Drawing")
    return output


def _write_block(coverage: Raster, alignment: Alignment, targets: dict[str, ZarrTarget], block: Window) -> None:
    targets["image"].write(block, coverage.read(block))
    targets["valid"].write(block, alignment.valid(block) * np.uint8(255))


def open_aligned(path: Path) -> Aligned:
    artifact = open_artifact(path, "aligned")
    sources = {role: artifact.source(role) for role in ("layout", "photo")}
    alignment = Alignment.from_record(artifact.record["alignment"])
    return Aligned(
        artifact.image,
        artifact.record["layers"],
        artifact.record["options"]["cell"],
        open_image(sources["photo"]),
        alignment,
        sources,
    )
