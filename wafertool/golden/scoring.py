"""Scoring a photo against a stored golden image, at the resolution at which that was learned."""

from dataclasses import dataclass

import numpy as np

from wafertool.compute.devices import current_device
from wafertool.detection.capture import Injections, compute_excess_blur
from wafertool.detection.image_pair import ImagePair, build_image_pair
from wafertool.detection.reference import StoredReference
from wafertool.detection.scoring import THRESHOLD, ScoredBlock, Scorer
from wafertool.geometry.windows import Window
from wafertool.imaging.binning import bin_raster, repeat_pixels
from wafertool.io.artifacts import Artifact
from wafertool.io.provenance import Record
from wafertool.io.raster import Raster
from wafertool.registration.alignment import Alignment, Seams


def open_image_pair(golden: Artifact, photo: Raster) -> ImagePair:
    factor = golden.record.get("binning", 1)
    seams = Alignment.from_record(golden.record["alignment"]).seams if "alignment" in golden.record else Seams()
    reference = StoredReference(bin_raster(golden.image, factor), bin_raster(golden.companion("spread"), factor))
    return build_image_pair(bin_raster(photo, factor), reference, seams.downsample(factor), _get_blur_px(golden))


def _get_blur_px(golden: Artifact) -> float:
    """In binned pixels."""
    return golden.record.get("alignment", {}).get("blur_px", 0.0) / golden.record.get("binning", 1)


@dataclass(frozen=True)
class GoldenScorer:
    """Takes and gives the photo's own pixels."""

    scorer: Scorer
    binning: int

    @classmethod
    def from_artifact(cls, golden: Artifact, photo: Raster) -> "GoldenScorer":
        factor, size = golden.record.get("binning", 1), golden.image.pixel_size
        excess_blur_px = compute_excess_blur(_get_blur_px(golden), size.x_um * factor if size else None)
        return cls(Scorer(open_image_pair(golden, photo), excess_blur_px, current_device()), factor)

    def score_block(self, block: Window) -> ScoredBlock:
        cells = block.cells(self.binning)
        scored = self.scorer.score_block(cells)
        score = repeat_pixels(scored.score, self.binning)[block.within(cells.scaled(self.binning))]
        return ScoredBlock(score, scored.injections * (self.binning, self.binning, 1, 1, 1, 1))

    def to_record(self, injection_rows: np.ndarray) -> Record:
        pair = self.scorer.pair
        return {
            "threshold": THRESHOLD,
            "binning": self.binning,
            "doubts": {cause: (boxes * self.binning).tolist() for cause, boxes in pair.exclusions.list_boxes().items()},
            "injections": Injections.from_rows(np.unique(injection_rows, axis=0)).to_record(),
        }
