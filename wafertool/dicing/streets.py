"""The folder that `attend` writes: where the chips and their streets are, and the pictures cut around them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import tifffile

from wafertool.compute.blocks import map_blocks
from wafertool.dicing.chips import CHIP_MARGIN, CROP_SHAPE, SIDES, Chip, Photo, Surroundings, opened
from wafertool.dicing.section import Section, Sections
from wafertool.errors import reading
from wafertool.io.manifests import read_manifest, write_manifest
from wafertool.io.provenance import Record, source_path
from wafertool.io.results import DERIVED
from wafertool.io.tables import Table, save_table

CORNERS = tuple(f"{axis}{number}_px" for number in range(4) for axis in "xy")
CHIP_COLUMNS = ("row", "col", "x_px", "y_px", "kind", "image", *CORNERS, *SIDES)
STREET_COLUMNS = ("row", "col", "side", "x_px", "y_px", "image")
CHIPS_NAME, STREETS_NAME, CROPS_NAME = "chips.csv", "streets.csv", "crops.tif"
INSIDE, BORDER = KINDS = ("inside", "border")


@dataclass(frozen=True)
class Streets:
    name: str  # of the wafer
    photos: Sequence[Photo]
    paths: Sequence[Path]
    chips: list[Chip]
    sections: Sections
    pixel_size_um: float | None

    @property
    def whole(self) -> list[Chip]:
        return [chip for chip in self.chips if chip.whole]

    @property
    def found(self) -> list[tuple[Chip, int]]:
        """Each street as its chip and its side, in the order of streets.csv."""
        return [(chip, side) for chip in self.whole for side in range(4) if chip.found[side]]

    @cached_property
    def pitch_px(self) -> np.ndarray:
        return np.median([(chip.length(0), chip.length(2)) for chip in self.whole], axis=0)

    def around(self, chip: Chip) -> Surroundings:
        widest = max(each.width_px for each in self.sections)
        return Surroundings(
            self.photos[chip.photo],
            chip,
            max(3 * widest, 1.2 * CHIP_MARGIN * chip.length(0), 1.2 * CHIP_MARGIN * chip.length(2)),
        )

    def crops(self) -> Iterator[np.ndarray]:
        """The published picture of each street that was found, as uint8."""
        for crops in map_blocks(partial(_crops, self.light()), self.whole, "Cropping"):
            yield from crops

    def chip_pictures(self, chips: list[Chip]) -> np.ndarray:
        return np.stack(list(map_blocks(partial(_chip_picture, self.light()), chips, "Cropping")))

    def light(self) -> "Streets":
        """Without the list of chips, which a worker need not be sent."""
        return Streets(self.name, self.photos, [], [], self.sections, self.pixel_size_um)

    def row(self, chip: Chip, side: int) -> dict[str, object]:
        x, y = chip.centre(side).round(2).tolist()
        return {
            "row": chip.row,
            "col": chip.col,
            "side": SIDES[side],
            "x_px": x,
            "y_px": y,
            "image": self.paths[chip.photo].name,
        }

    def save(self, folder: Path, record: Record) -> None:
        save_table(folder / CHIPS_NAME, CHIP_COLUMNS, map(self._chip_row, self.chips))
        save_table(folder / STREETS_NAME, STREET_COLUMNS, (self.row(*street) for street in self.found))
        shape = len(self.found), *CROP_SHAPE
        tifffile.imwrite(folder / CROPS_NAME, self.crops(), shape=shape, dtype=np.uint8, photometric="minisblack")
        along = np.median([chip.corners[1] - chip.corners[0] for chip in self.whole], axis=0)
        facts = {
            "wafer": self.name,
            "pixel_size_um": self.pixel_size_um,
            "chips": len(self.whole),
            "border_chips": len(self.chips) - len(self.whole),
            "streets": len(self.found),
            "streets_not_found": 4 * len(self.whole) - len(self.found),
            "pitch_px": self.pitch_px.round(2).tolist(),
            "rotation_degrees": round(float(np.degrees(np.arctan2(-along[1], along[0]))), 3),
            "street_width_px": [round(each.width_px, 2) for each in self.sections[::-1]],
            "sections": [asdict(each) for each in self.sections],
        }
        write_manifest(folder, record, facts, later=DERIVED)

    def _chip_row(self, chip: Chip) -> dict[str, object]:
        x, y = chip.corners.mean(axis=0).round(2).tolist()
        row = {"row": chip.row, "col": chip.col, "x_px": x, "y_px": y, "kind": INSIDE if chip.whole else BORDER}
        row |= dict(zip(CORNERS, chip.corners.ravel().round(3).tolist(), strict=True))
        found = {side: int(chip.whole and found) for side, found in zip(SIDES, chip.found, strict=True)}
        return row | found | {"image": self.paths[chip.photo].name}

    @classmethod
    def open(cls, folder: Path) -> "Streets":
        summary = read_manifest(folder, "streets")
        record, table = summary["wafertool"], Table.read(folder / CHIPS_NAME, CHIP_COLUMNS)
        paths = [source_path(record, role, folder) for role in record["sources"] if role.startswith("photo")]
        index = {path.name: number for number, path in enumerate(paths)}
        with reading(folder / CHIPS_NAME, "a table of chips"):
            chips = [
                Chip(
                    index[name], int(row), int(col), corners.reshape(4, 2), kind == INSIDE, tuple((found > 0).tolist())
                )
                for name, (row, col), corners, kind, found in zip(
                    table.texts("image"),
                    table.numbers("row", "col"),
                    table.numbers(*CORNERS),
                    table.choices("kind", KINDS),
                    table.numbers(*SIDES),
                    strict=True,
                )
            ]
        across, down = (Section(**each) for each in summary["sections"])
        return cls(summary["wafer"], photos_of(paths), paths, chips, (across, down), summary["pixel_size_um"])


def photos_of(paths: Sequence[Path]) -> Sequence[Photo]:
    return [opened(paths[0])] if len(paths) == 1 else paths


def _crops(streets: Streets, chip: Chip) -> list[np.ndarray]:
    around = streets.around(chip)
    return [_as_bytes(around.crop(side, streets.sections[side // 2].width_px)) for side in range(4) if chip.found[side]]


def _chip_picture(streets: Streets, chip: Chip) -> np.ndarray:
    return _as_bytes(streets.around(chip).whole())


def _as_bytes(picture: np.ndarray) -> np.ndarray:
    """Stretched to the full range. Classifiers normalise the contrast anyway."""
    return np.rint((picture - picture.min()) * (255 / (np.ptp(picture) or 1))).astype(np.uint8)
