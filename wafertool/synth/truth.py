"""The contents of a simulated wafer's truth.csv and truth.json."""

import numpy as np

from wafertool.geometry import affine
from wafertool.geometry.windows import Window
from wafertool.synth.wafer_model import WaferModel

TRUTH_COLUMNS = ("class", "x_px", "y_px", "x_um", "y_um", "x0_px", "y0_px", "x1_px", "y1_px", "area_px")


def describe_defect(wafer: WaferModel, defect_class: str, pixels_xy: np.ndarray) -> dict:
    centre = pixels_xy.mean(axis=0) + 0.5
    position = np.round([*centre, *wafer.microscope.to_layout(centre)], 4).tolist()
    values = [defect_class, *position, *pixels_xy.min(axis=0), *pixels_xy.max(axis=0) + 1, len(pixels_xy)]
    return dict(zip(TRUTH_COLUMNS, values, strict=True))


def describe_geometry(wafer: WaferModel) -> dict:
    options, microscope = wafer.options, wafer.microscope
    photo = Window.of((options.height, options.width))
    windows = [field.window & photo for field in microscope.fields]
    if options.distortion:  # field centres alone are undistorted
        windows = [block for window in windows for block in window.blocks(max(photo.shape) // 8)]
    truth: dict = {
        "nominal_pixel_size_um": options.pixel_size_um,
        "layout_um_to_photo_px": microscope.um_to_px[:2].tolist(),
        "control_points_px_um": [[*window.centre_xy, *microscope.to_layout(window.centre_xy)] for window in windows],
    }
    if options.undrawn:
        truth["undrawn"] = [
            {"class": structure.structure_class, "box_um": structure.box_um.tolist(), "box_px": visible_window.box}
            for structure in wafer.undrawn_structures
            if (visible_window := _project_box(wafer, structure.box_um) & photo)
        ]
    if wafer.tray:
        truth["piece_box_um"] = wafer.tray.piece_box_um.tolist()
        truth["annotations"] = [{"class": item.name, "box_px": item.window.box} for item in wafer.annotations]
    return truth


def _project_box(wafer: WaferModel, box_um: np.ndarray) -> Window:
    corners = affine.box_corners(box_um)
    outline_um = np.linspace(corners, np.roll(corners, 1, axis=0), 4, endpoint=False).reshape(-1, 2)
    return Window.around(np.array([wafer.microscope.to_photo(point) for point in outline_um]))
