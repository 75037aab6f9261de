"""Runs `inspect` on frames whose alignment, golden image and scores are given, so that nothing is trained."""

from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np

from tests.scored_wafer import write_layout
from tests.support import rows_of, save_photo
from wafertool import inspection
from wafertool.detection.capture import LADDER, LADDER_CONTRASTS, LADDER_DIAMETERS_PX
from wafertool.geometry import affine
from wafertool.geometry.boxes import contains, rasterize_boxes
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.polygons import clipped
from wafertool.geometry.windows import Window
from wafertool.io.artifacts import writing_artifact
from wafertool.io.images import open_image
from wafertool.layout.design import open_design
from wafertool.registration.alignment import Aligned, Alignment, DrawnRaster, LocalShifts, Seams
from wafertool.registration.valid_area import list_excluded_boxes


@dataclass(frozen=True)
class Frame:
    """Boxes are in layout µm. The dies X-1Y0 to X2Y1 are 400 µm square at a pitch of 500 µm, from (-700, -200)."""

    box_um: tuple = (-800, -300, 1300, 800)
    pixel_um: float = 4.0
    defects: tuple = ()  # (box, score)
    nan_boxes: tuple = ()  # which the metadata does not list
    doubts: dict = field(default_factory=dict)  # one box by cause
    weak_boxes: tuple = ()  # where injections score 7, and not 30
    site_step_px: int = 12
    valid_box_um: tuple | None = None
    invisible_layers: tuple = ()
    binning: int = 1

    @property
    def window(self):
        left, bottom, right, top = self.box_um
        return Window.of(((top - bottom) / self.pixel_um, (right - left) / self.pixel_um))

    @property
    def um_to_px(self):
        return affine.scaling(1 / self.pixel_um, -1 / self.pixel_um) @ affine.translation(
            -self.box_um[0], -self.box_um[3]
        )

    def convert_boxes(self, boxes_um):
        boxes = [affine.bounds(affine.apply(self.um_to_px, affine.box_corners(box))) for box in boxes_um]
        return np.round(boxes).astype(int).reshape(-1, 4)

    def rasterize(self, boxes_um):
        return rasterize_boxes(self.convert_boxes(boxes_um), self.window)

    def list_injections(self):
        rows, weak_px = [], self.convert_boxes(self.weak_boxes)
        for y in range(2, self.window.bottom, self.site_step_px):
            for x in range(2, self.window.right, self.site_step_px):
                rows.append([x, y, 0, 0, 0, 7 if contains(weak_px, np.array([x, y])).any() else 30])
        rows += [[5, 5, LADDER, size, LADDER_CONTRASTS[-1], 3 * size] for size in LADDER_DIAMETERS_PX]
        return rows + [[5, 5, LADDER, LADDER_DIAMETERS_PX[-1], each, 150 * each] for each in LADDER_CONTRASTS[:-1]]


def install_frames(monkeypatch, directory, frames):
    """Write layout.gds and photos/NAME for each of `frames`, replace the slow stages, and return both paths."""
    (photo_directory := directory / "photos").mkdir()
    for name, frame in frames.items():
        pixels = np.where(frame.rasterize([box for box, _ in frame.defects]), 20, 150).astype(np.uint8)
        save_photo(photo_directory / name, pixels[None])

    def align_photo(layout, photo, options, *, design=None, overlay=None):
        frame, design = frames[photo.name], design or open_design(layout, cell=options.cell, layers=options.layers)
        window, to_px = frame.window, frame.um_to_px
        shifts = LocalShifts(np.array([0, window.bottom]), np.array([0, window.right]), np.zeros((1, 1, 2, 3)))
        outline = clipped(
            window.corners_xy, affine.apply(to_px, affine.box_corners(frame.valid_box_um or frame.box_um))
        )
        alignment = Alignment(window, PixelSize.square(frame.pixel_um), to_px, shifts, Seams(), outline, 1.0, 0.0)
        alignment = replace(alignment, excluded_px=list_excluded_boxes(options.exclusions, design, to_px, window))
        sources = {"layout": layout, "photo": photo}
        return Aligned(
            DrawnRaster(design, alignment), design.layers, options.cell, open_image(photo), alignment, sources
        )

    def write_golden(output, record, model, wafer):
        window = wafer.photo.window
        with writing_artifact(output, record, window.shape, np.uint8, wafer.alignment.pixel_size) as targets:
            targets["image"].write(window, np.full(window.shape, 150, np.uint8))

    def write_score(output, record, golden, photo):
        frame, alignment = frames[record["image"]], Alignment.from_record(golden.record["alignment"])
        score = np.zeros(photo.window.shape, np.float32)
        for box, value in frame.defects:
            score[frame.rasterize([box])] = value
        score[frame.rasterize([*frame.nan_boxes, *frame.doubts.values()]) | ~alignment.valid(photo.window)] = np.nan
        record |= {key: golden.record[key] for key in ("layers", "cell", "alignment")}
        record |= {"threshold": 10.0, "binning": frame.binning, "invisible_layers": list(frame.invisible_layers)}
        record["doubts"] = {cause: frame.convert_boxes([box]).tolist() for cause, box in frame.doubts.items()}
        record["injections"] = frame.list_injections()
        with writing_artifact(output, record, score.shape, np.float32, alignment.pixel_size) as targets:
            targets["image"].write(photo.window, score)

    def train(wafers, options):
        return SimpleNamespace(save=lambda path, record: path.write_text(f"{len(wafers)} frames"))

    for stage in (align_photo, train, write_golden, write_score):
        monkeypatch.setattr(inspection, stage.__name__, stage)
    return write_layout(directory / "layout.gds"), photo_directory


def read_dies(result):
    return {row["die"]: row for row in rows_of(result / "dies.csv")}
