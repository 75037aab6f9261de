"""`restore`, from files to a file."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from wafertool.compute.blocks import run_blocks
from wafertool.errors import WafertoolError
from wafertool.geometry.lengths import PixelSize
from wafertool.geometry.windows import Window
from wafertool.io.artifacts import check_image_output, writing_artifact
from wafertool.io.atomic import check_replaceable
from wafertool.io.depth import as_type, white_of
from wafertool.io.provenance import Record, new_record
from wafertool.io.raster import ArrayRaster, Raster, Target
from wafertool.sem.frames import Frame, averaged
from wafertool.sem.restorer import EdgeModel, Restorer

if TYPE_CHECKING:
    from wafertool.sem.dip import DipOptions

SAMPLE_PX = 1536  # the side of the part that a large frame's model is learned from
BLOCK_PX, HALO_PX = 1024, 96
MAX_DIP_PIXELS = 2100**2


@dataclass(frozen=True)
class RestoreOptions:
    deblur: bool = True
    psf_px: float | None = None  # the σ of the blur to take out; by default, all that the edges show
    model: Path | None = None
    pixel_size_um: float | None = None
    dip: "DipOptions | None" = None  # to use the published method instead


def restore(
    images: Sequence[Path],
    output: Path,
    options: RestoreOptions | None = None,
    *,
    save_model: Path | None = None,
    save_kernel: Path | None = None,
) -> Path:
    """Restore a frame, or the mean of repeat frames. The result has the first one's grid, depth and data bar."""
    options = options or RestoreOptions()
    sources = {f"frame_{number}": path for number, path in enumerate(images, 1)}
    sources |= {"model": options.model} if options.model else {}
    _check_outputs([output, *filter(None, [save_kernel])], save_model, list(sources.values()))
    frames = [Frame.open(path) for path in images]
    first, settings = frames[0], asdict(options) | {"model": options.model and options.model.name}
    record = new_record("restored", output, sources, settings) | {"picture_rows": first.picture.bottom}
    source = first
    if len(frames) > 1:
        mean, record["drifts_px"] = averaged(frames)
        source = replace(first, image=ArrayRaster(mean, name=first.image.name))

    if options.dip:
        restored, kernel = _by_dip(source, white_of(first.image), options)
        work: Callable[[Window], np.ndarray] = partial(_part_of, restored)
    else:
        restorer = Restorer.learn(
            source.read(_sample(source)), EdgeModel.load(options.model) if options.model else None
        )
        blur_px = (restorer.blur_px if options.psf_px is None else options.psf_px) if options.deblur else 0.0
        record |= {"blur_px": round(restorer.blur_px, 3), "deblurred_px": round(blur_px, 3)}
        line = cv2.getGaussianKernel(2 * int(4 * blur_px + 1) + 1, max(blur_px, 1e-3), cv2.CV_32F)
        work, kernel = partial(_restore_block, restorer, source, blur_px), line @ line.T
        if save_model and not (restorer.model and restorer.phases):
            raise WafertoolError(f"{images[0]}: shows no edges between two materials, so there is no model to save.")
        if save_model and restorer.model:
            restorer.model.save(save_model, new_record("sem-model", save_model, sources, {}))
    size = PixelSize.square(options.pixel_size_um) if options.pixel_size_um else first.image.pixel_size
    _write(output, record, first.image, size, first.picture, work)
    if save_kernel:
        picture = ArrayRaster(kernel)
        _write(
            save_kernel, new_record("kernel", save_kernel, sources, settings), picture, size, Window(0, 0, 0, 0), work
        )
    return output


def _check_outputs(images: list[Path], model: Path | None, inputs: list[Path]) -> None:
    outputs = [path.resolve() for path in (*images, model) if path]
    if len(set(outputs)) < len(outputs):
        raise WafertoolError(f"{images[0]}: is named for two results. Give each its own name.")
    for path in images:
        check_replaceable(path.resolve(), inputs, folder=check_image_output(path))


def _sample(frame: Frame) -> Window:
    x, y = frame.picture.centre_xy - SAMPLE_PX / 2
    return Window.of((SAMPLE_PX, SAMPLE_PX), y, x)


def _by_dip(frame: Frame, white: float, options: RestoreOptions) -> tuple[np.ndarray, np.ndarray]:
    from wafertool.sem.dip import restore_by_dip

    assert options.dip
    if not 64**2 <= np.prod(frame.picture.shape) <= MAX_DIP_PIXELS or min(frame.picture.shape) < 64:
        raise WafertoolError(f"{frame.image.name}: --method dip takes frames of 64 to 2,100 px a side. Crop it.")
    sharp, kernel = restore_by_dip(frame.read() / white, options.dip)
    return white * (sharp if options.deblur else cv2.filter2D(sharp, -1, kernel[::-1, ::-1] / kernel.sum())), kernel


def _part_of(picture: np.ndarray, window: Window) -> np.ndarray:
    return picture[window.index]


def _restore_block(restorer: Restorer, frame: Frame, blur_px: float, block: Window) -> np.ndarray:
    window = block.grown(HALO_PX) & frame.picture
    return restorer.restore(frame.read(window), blur_px)[block.within(window)]


def _write(
    output: Path,
    record: Record,
    image: Raster,
    size: PixelSize | None,
    area: Window,
    work: Callable[[Window], np.ndarray],
) -> None:
    """The image, with `area` drawn anew."""
    shape = image.shape[1:] if image.shape[0] == 1 else image.shape
    with writing_artifact(output, record, shape, image.dtype, size) as targets:
        run_blocks(partial(_write_block, image, area, work, targets), image.window.blocks(BLOCK_PX), "Restoring")


def _write_block(
    image: Raster, area: Window, work: Callable[[Window], np.ndarray], targets: Mapping[str, Target], block: Window
) -> None:
    pixels = image.read(block)
    if part := block & area:
        pixels[part.within(block)] = as_type(work(part), image.dtype)
    targets["image"].write(block, pixels)
