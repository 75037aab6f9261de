"""Two images read side by side, with all that the published metrics can use."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.geometry.windows import Window
from wafertool.golden.published.palette import nearest
from wafertool.io.artifacts import Artifact, open_artifact
from wafertool.io.depth import white_of
from wafertool.io.images import open_image, read_record
from wafertool.io.provenance import fingerprint
from wafertool.io.raster import Raster
from wafertool.metrics.patches import METRICS, Pair

MIN_PATCH_PX = 16
_NEEDS = {
    "indices": "a golden image from a model with a palette, or a photo from `quantize`",
    "surprise": "a golden image from a model with a palette, and the photo that it was aligned to",
}


@dataclass(frozen=True)
class Pairs:
    a: Raster
    b: Raster
    whites: tuple[float, float]
    valid: Raster | None  # zero outside the valid area
    palette: np.ndarray | None  # in 0 to 1
    surprise: Raster | None

    @classmethod
    def open(cls, *paths: Path) -> "Pairs":
        records = [read_record(path) or {} for path in paths]
        images = [
            _InColour(open_image(path), record["palette"]) if record.get("kind") == "quantized" else open_image(path)
            for path, record in zip(paths, records, strict=True)
        ]
        if images[0].shape != images[1].shape:
            raise WafertoolError(
                f"{paths[0]} has the shape {images[0].shape} and {paths[1]} has {images[1].shape}. They must be alike."
            )
        first = int(records[0].get("kind") != "golden" and "kind" in records[1])
        golden = open_artifact(paths[first]) if records[first].get("kind") == "golden" else None
        return cls.of(images[first], images[1 - first], golden, records[1 - first] | records[first], paths[1 - first])

    @classmethod
    def of(cls, a: Raster, b: Raster, golden: Artifact | None, record: dict, photo: Path) -> "Pairs":
        """`a` is the golden image, if there is one, and `b` is read from `photo`."""
        whites = white_of(a), white_of(b)
        if golden and a.dtype == b.dtype:
            whites = (max(whites),) * 2
        palette = np.array(record["palette"], np.float32) / whites[0] if "palette" in record else None
        surprise = None
        if golden and "surprise" in golden.record["contents"]:
            is_own = golden.record["sources"]["photo"]["fingerprint"] == fingerprint(photo)
            surprise = golden.companion("surprise") if is_own else None
        return cls(a, b, whites, golden.companion("spread") if golden else None, palette, surprise)

    def check_metrics(self, names: Sequence[str] | None) -> list[str]:
        """By default all that apply, but for LPIPS, which needs a download. "all" includes that."""
        has = {"a": True, "indices": self.palette is not None, "surprise": self.surprise is not None}
        if not names or list(names) == ["all"]:
            return [name for name, metric in METRICS.items() if has[metric.needs] and (names or name != "lpips")]
        for name in names:
            if name not in METRICS:
                raise WafertoolError(f"There is no metric {name!r}. Choose among {', '.join(METRICS)}.")
            if not has[METRICS[name].needs]:
                raise WafertoolError(f"{self.a.name}: the metric {name} needs {_NEEDS[METRICS[name].needs]}.")
        return list(dict.fromkeys(names))

    def read(self, window: Window) -> Pair | None:
        """None unless all of the window is valid."""
        return self.pair(window) if not self.valid or self.valid.read(window).all() else None

    def pair(self, window: Window) -> Pair:
        a, b = (
            each.read(window) / np.float32(white) for each, white in zip((self.a, self.b), self.whites, strict=True)
        )
        if self.palette is None:
            return Pair(a, b)
        indices = nearest(a, self.palette), nearest(b, self.palette)
        return Pair(a, b, indices, len(self.palette), self.surprise.read(window)[0] if self.surprise else None)


class _InColour(Raster):
    def __init__(self, indices: Raster, palette: list) -> None:
        self.indices, self.palette, self.name = indices, np.array(palette, np.float32).T, indices.name
        self.shape, self.dtype = (len(self.palette), *indices.shape[1:]), self.palette.dtype

    def _read(self, window: Window) -> np.ndarray:
        return self.palette[:, self.indices.read(window)[0]]
