"""All that there is to see in one frame once it is scored."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wafertool.geometry.windows import Window
from wafertool.io.artifacts import Artifact, open_artifact
from wafertool.io.images import open_image
from wafertool.io.provenance import Record
from wafertool.io.raster import Raster
from wafertool.io.recall import RecallingRaster
from wafertool.io.results import SCORE_NAME, Results, list_frame_directories
from wafertool.layout.design import Design, open_design
from wafertool.registration.alignment import Alignment

PICTURE_PX = 48


def zoom_out(box_px: np.ndarray) -> int:
    """Photo pixels to a pixel of a defect's picture."""
    return int(np.ceil(((box_px[2:] - box_px[:2]).max() + 12) / PICTURE_PX))


@dataclass(frozen=True)
class Evidence:
    score: RecallingRaster
    record: Record  # the score map's
    golden: RecallingRaster
    photo: RecallingRaster
    layout: Path
    design: Design
    alignment: Alignment

    @classmethod
    def open(cls, path: Path, design: Design | None = None) -> "Evidence":
        """From a score map that goes back to an alignment. `design` is its layout, if that is open already."""
        score = open_artifact(path, "score")
        record, layout = score.record, score.source("layout")
        alignment = Alignment.from_record(record["alignment"])
        design = design or open_design(
            layout, cell=record["cell"], layers=record["layers"], pixel_size=alignment.pixel_size
        )
        golden, photo = (open_image(score.source(role)) for role in ("golden", "photo"))
        return cls.of(score, golden, photo, layout, design)

    @classmethod
    def of(cls, score: Artifact, golden: Raster, photo: Raster, layout: Path, design: Design) -> "Evidence":
        images = RecallingRaster(golden), RecallingRaster(photo)
        return cls(
            RecallingRaster(score.image),
            score.record,
            *images,
            layout,
            design,
            Alignment.from_record(score.record["alignment"]),
        )

    def keep_around(self, box_px: np.ndarray) -> None:
        """A defect is looked at twice: to class it, and to picture it."""
        x, y = (box_px[:2] + box_px[2:]) // 2
        side = PICTURE_PX * zoom_out(box_px) + 4
        for image in (self.score, self.golden, self.photo):
            image.keep(Window.of((side, side), y - side // 2, x - side // 2))

    @property
    def name(self) -> str:
        """The value of the column `image`."""
        return self.record.get("image") or Path(self.record["sources"]["photo"]["path"]).name

    @property
    def binning(self) -> int:
        return self.record.get("binning", 1)

    @property
    def has_injections(self) -> bool:
        """False for the score maps of earlier releases, and for the published scores."""
        return "injections" in self.record

    @property
    def pixel_um(self) -> float:
        """With no scale, the design's unit is a pixel."""
        return self.alignment.pixel_size.x_um if self.alignment.pixel_size else 1.0


def open_result_frames(directory: Path) -> list[Evidence]:
    """Open every frame of the result in `directory`. They share one parsed layout."""
    frame_count = len(Results.read_summary(directory).get("frames", ())) or 1
    first_path, *other_paths = (each / SCORE_NAME for each in list_frame_directories(directory, frame_count))
    first = Evidence.open(first_path)
    return [first, *(Evidence.open(path, first.design) for path in other_paths)]
