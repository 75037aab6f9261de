"""Finding the chips and the streets of a diced wafer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import imagecodecs

from wafertool.compute.blocks import map_blocks
from wafertool.dicing.chips import CLASSES, SIDES, Chip, opened
from wafertool.dicing.grid import lay_grid, settle_grid
from wafertool.dicing.section import fit_sections, settled
from wafertool.dicing.singles import addresses, mark_border_chips, place_singles
from wafertool.dicing.streets import Streets, photos_of
from wafertool.errors import WafertoolError
from wafertool.io.atomic import staged
from wafertool.io.images import image_files
from wafertool.io.plots import check_plot_output
from wafertool.io.provenance import new_record

MIN_FOUND = 0.5  # of the streets; with fewer, what was taken for a grid is none


@dataclass(frozen=True)
class AttendOptions:
    method: str = "profile"  # or "attention"
    pixel_size_um: float | None = None
    street_px: float | None = None  # the streets' width, where it is not found rightly
    pattern: str | None = None  # of the names of single chips' pictures
    border_model: Path | None = None
    # These are for the attention model:
    sketches: Path | None = None
    suppression: Path | None = None
    fixations: Path | None = None  # a picture to write


def attend(
    inputs: Sequence[Path], output: Path, options: AttendOptions | None = None, *, crops: Path | None = None
) -> Path:
    """`inputs` is a wafer's photo, or files and folders with a picture a chip. `crops` is a new folder for PNGs."""
    options, paths = options or AttendOptions(), image_files(inputs)
    check_plot_output(options.fixations)
    if crops and crops.exists() and (not crops.is_dir() or any(crops.iterdir())):
        raise WafertoolError(f"{crops}: is not empty, and may hold crops that you have sorted. Name a new folder.")
    with staged(output, paths, folder=True) as folder:
        folder.mkdir()
        streets = find_streets(paths, options)
        sources = {f"photo_{number}": path for number, path in enumerate(paths, 1)}
        settings = {name: value.name if isinstance(value, Path) else value for name, value in vars(options).items()}
        streets.save(folder, new_record("streets", output, sources, settings))
    if crops:
        _write_crops(Streets.open(output), crops)
    return output


def find_streets(paths: Sequence[Path], options: AttendOptions) -> Streets:
    photos = photos_of(paths)
    grid = lay_grid(opened(photos[0]), options.street_px) if len(paths) == 1 and not options.pattern else None
    if grid:
        chips, sections = grid
    else:
        chips = place_singles(photos, addresses(paths, options.pattern))
        if not all(chips[0].found) or not (fitted := fit_sections(photos, chips, options.street_px)):
            raise _no_grid(paths[0])
        chips = mark_border_chips(photos, chips, sections := fitted)
    size = opened(photos[0]).pixel_size
    name = paths[0].stem if len(paths) == 1 else paths[0].resolve().parent.name
    streets = Streets(name, photos, paths, chips, sections, options.pixel_size_um or (size.x_um if size else None))
    if options.border_model:
        from wafertool.dicing.classifiers import load_classifier

        kinds = load_classifier(options.border_model, "border").decide(streets.chip_pictures(chips))[0]
        chips = [replace(chip, whole=kind == "inside") for chip, kind in zip(chips, kinds, strict=True)]

    whole, border = [chip for chip in chips if chip.whole], [chip for chip in chips if not chip.whole]
    if options.method == "attention" and whole:
        from wafertool.dicing.fixating import attention_model, fixate

        model = attention_model(options.sketches, options.suppression)
        whole = fixate(model, photos, whole, singles=not grid, picture=options.fixations)
    if grid and options.method != "attention":
        whole = settle_grid(opened(photos[0]), whole, sections)
    else:
        whole = list(map_blocks(partial(settled, photos, sections), whole, "Centring"))
    if not whole or sum(sum(chip.found) for chip in whole) < MIN_FOUND * 4 * len(whole):
        raise _no_grid(paths[0])
    return replace(streets, chips=sorted(whole + border, key=lambda chip: (chip.row, chip.col)))


def _no_grid(path: Path) -> WafertoolError:
    return WafertoolError(
        f"{path}: shows no grid of chips, nor one chip with its four streets. "
        "Check that it is a photo of a diced wafer, in which the streets are about 10 px wide or more."
    )


def crop_name(streets: Streets, chip: Chip, side: int) -> str:
    return f"{streets.name}_r{chip.row}_c{chip.col}_{SIDES[side]}.png"


def _write_crops(streets: Streets, output: Path) -> None:
    """Beside empty folders to sort them into."""
    with staged(output, streets.paths, folder=True) as folder:
        for name in CLASSES:
            (folder / name).mkdir(parents=True)
        for street, crop in zip(streets.found, streets.crops(), strict=True):
            (folder / crop_name(streets, *street)).write_bytes(imagecodecs.png_encode(crop, level=1))
