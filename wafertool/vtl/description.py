"""`vtl`: a row of features for each image, streamed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby, islice
from pathlib import Path

import numpy as np

from wafertool.compute.blocks import map_blocks
from wafertool.errors import WafertoolError, attempt
from wafertool.geometry.windows import Window
from wafertool.io.data_bar import picture_rows
from wafertool.io.depth import white_of
from wafertool.io.images import check_grey_or_rgb, image_files, open_frames
from wafertool.io.raster import ArrayRaster, Raster
from wafertool.vtl import coordinates
from wafertool.vtl.subjects import MIN_SIDE_PX, Subject, brightness, label_of, read_stack, read_subjects, subject_of

SETS = ("vtl", "trackers", "spatial", "haralick", "hog", "lbp", "hu", "zernike")
BATCH = 64

Row = dict[str, str | float]
Outcome = Row | WafertoolError


@dataclass(frozen=True)
class Description:
    sets: tuple[str, ...] = ("vtl",)
    kind: str = "auto"  # or "map", or "image"
    perona_malik: bool = False
    tile_px: int | None = None

    def __post_init__(self) -> None:
        if not self.sets or set(self.sets) - set(SETS):
            raise WafertoolError(f"There are no features {','.join(self.sets)!r}. Choose among {', '.join(SETS)}.")
        if self.tile_px and "spatial" in self.sets:
            raise WafertoolError("The spatial features are those of a whole wafer map. Leave --tile out.")

    @cached_property
    def features(self) -> list[str]:
        return [name for each in self.sets for name in _feature_set(each)[0]]

    @property
    def columns(self) -> list[str]:
        return ["image", "label", *(["x_px", "y_px"] if self.tile_px else []), *self.features]

    def values(self, subject: Subject) -> np.ndarray:
        if "spatial" in self.sets and subject.dies is None:
            raise WafertoolError(
                f"{subject.name}: is no wafer map, so it has no spatial features. If it is one, pass --kind map."
            )
        picture = subject.picture
        if self.perona_malik:
            picture = coordinates.perona_malik(picture * (255 / white_of(ArrayRaster(picture))))
        return np.concatenate(
            [_feature_set(name)[1](subject.dies if name == "spatial" else picture) for name in self.sets]
        )

    def row(self, subject: Subject) -> Row:
        values = self.values(subject).astype(np.float32).tolist()
        return {
            "image": subject.name,
            "label": subject.label,
            **dict(zip(self.features, map(_short, values), strict=True)),
        }


def _short(value: float) -> float:
    return float(f"{value:.7g}")


def _feature_set(name: str) -> tuple[Sequence[str], Callable]:
    if name == "vtl":
        return coordinates.NAMES, coordinates.coordinates
    if name == "trackers":
        return coordinates.TRACKERS, coordinates.trackers
    if name == "spatial":
        from wafertool.vtl import spatial

        return spatial.names(), lambda dies: list(spatial.spatial(dies).values())
    from wafertool.vtl import baselines

    return getattr(baselines, name.upper()), getattr(baselines, name)


def describe_images(inputs: Sequence[Path], description: Description | None = None) -> Iterator[Outcome]:
    """A row for each image in the files and folders, in order; or in its place, the reason why it has none."""
    description, files = description or Description(), []
    for path in inputs:
        is_result = (path / "dies.csv").is_file()
        found = [path / "dies.csv"] if is_result else attempt(partial(image_files, nested=True), [path])
        if isinstance(found, WafertoolError):
            yield found
        else:
            files += found
    for is_stack, group in groupby(files, lambda path: path.name.lower().endswith((".npz", ".npy"))):
        if description.tile_px or is_stack:
            for path in group:
                try:
                    yield from _tiles(description, path) if description.tile_px else _stack(description, path)
                except WafertoolError as error:
                    yield error
        else:
            yield from _in_batches(partial(_file_rows, description), list(group))


def _in_batches(function: Callable[..., list[Row]], items: list) -> Iterator[Outcome]:
    yield from _batch(function, items[:1])  # loads the compiled code, which the workers then inherit
    size = min(BATCH, 1 + len(items) // 16)
    batches = [items[start : start + size] for start in range(1, len(items), size)]
    for outcomes in map_blocks(
        partial(_batch, function), batches, "Describing", threads_help=1 if len(items) > 64 else None
    ):
        yield from outcomes


def _batch(function: Callable[..., list[Row]], items: list) -> list[Outcome]:
    results = (attempt(function, item) for item in items)
    return [each for result in results for each in (result if isinstance(result, list) else [result])]


def _file_rows(description: Description, path: Path) -> list[Row]:
    return [description.row(subject) for subject in read_subjects(path, description.kind)]


def _stack(description: Description, path: Path) -> Iterator[Outcome]:
    entries = read_stack(path)
    while some := list(islice(entries, 4096)):
        yield from _in_batches(partial(_entry_rows, description), some)


def _entry_rows(description: Description, entry: tuple[str, str, np.ndarray]) -> list[Row]:
    return [description.row(subject_of(*entry, description.kind))]


def _tiles(description: Description, path: Path) -> Iterator[Outcome]:
    """The last row and column of tiles are shifted inward, so that all have one size and none covers a data bar."""
    side = description.tile_px or 0
    for frame in map(check_grey_or_rgb, open_frames(path)):
        height, width = picture_rows(frame), frame.shape[2]
        if not MIN_SIDE_PX <= side <= min(height, width):
            raise WafertoolError(f"{path}: is smaller than a tile. Pass a smaller --tile.")
        tiles = [
            Window.of((side, side), min(block.top, height - side), min(block.left, width - side))
            for block in Window.of((height, width)).blocks(side)
        ]
        yield from _in_batches(partial(_tile_rows, description, frame, frame.name, label_of(path)), tiles)


def _tile_rows(description: Description, image: Raster, name: str, label: str, tile: Window) -> list[Row]:
    x, y = tile.centre_xy.tolist()
    return [description.row(subject_of(name, label, brightness(image, tile), "image")) | {"x_px": x, "y_px": y}]
