"""One door for every image format."""

import json
import os
from collections.abc import Iterable
from pathlib import Path

from wafertool.errors import WafertoolError, reading
from wafertool.io.axes import StackMode
from wafertool.io.provenance import Record
from wafertool.io.raster import Raster

SUFFIXES = (
    *(".tif", ".tiff", ".btf", ".svs", ".dsx", ".zarr"),
    *(".png", ".jpg", ".jpeg", ".bmp", ".webp", ".jp2", ".jpx", ".jpf", ".j2k", ".j2c"),
)
FORMAT_NAMES = "TIFF, Zarr, PNG, JPEG, JPEG 2000, BMP or WebP"
TIFF_MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def image_files(paths: Iterable[Path], *, nested: bool = False) -> list[Path]:
    """The paths, with the images of a folder in its place, in order of name. Hidden files are passed over."""
    files = []
    for path in paths:
        if not _is_folder(path):
            files.append(path)
        elif inside := _images_in(path, nested):
            files += inside
        else:
            raise WafertoolError(f"{path}: this directory contains no {FORMAT_NAMES} image. Check the path.")
    return files


def _is_folder(path: Path) -> bool:
    """Of images, as a Zarr store is not."""
    return path.is_dir() and not any((path / name).exists() for name in ("zarr.json", ".zattrs", ".zarray", ".zgroup"))


def _images_in(folder: Path, nested: bool) -> list[Path]:
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith("."):
            continue
        if entry.is_dir() and _is_folder(Path(entry)):
            found += _images_in(Path(entry), nested) if nested else []
        elif entry.name.lower().endswith(SUFFIXES):
            found.append(Path(entry))
    return found


def magic_of(path: Path) -> bytes:
    """A file's first bytes, which tell its format better than its name. A folder has none."""
    if path.is_dir():
        return b""
    with reading(path, "a file"), path.open("rb") as file:
        return file.read(16)


def open_photo(path: Path) -> Raster:
    """Open a single image of at most four channels."""
    image = open_image(path)
    if image.shape[0] > 4:
        raise WafertoolError(f"{path}: has {image.shape[0]} channels or layers. Save it as one grey or RGB image.")
    return image


def check_grey_or_rgb(image: Raster) -> Raster:
    """Return `image` if its channels can be reduced to one intensity."""
    if image.shape[0] not in (1, 3):
        raise WafertoolError(
            f"{image.name}: has {image.shape[0]} channels, but grey or RGB is required. Save one channel as a file."
        )
    return image


def open_image(path: Path, *, pages_as_layers: bool = False) -> Raster:
    """Open a file that contains one image. A stack of pages, time points, Z planes or positions is an error.

    With `pages_as_layers`, unlabelled pages and Z slices are the channels of one image, as in a stack of masks.
    """
    return _dispatch_reader(path, "layers" if pages_as_layers else "reject")[0]


def open_frames(path: Path) -> list[Raster]:
    """Open every frame of a file, in storage order. The frames of a stack are named `path[index]`."""
    frames = _dispatch_reader(path, "frames")
    if len(frames) > 1:
        for index, frame in enumerate(frames):
            frame.name = f"{path}[{index}]"
    return frames


def _dispatch_reader(path: Path, mode: StackMode) -> list[Raster]:
    magic = magic_of(path)
    if path.is_dir():
        from wafertool.io.omezarr import open_zarr_frames

        return open_zarr_frames(path, mode)
    if magic.startswith(TIFF_MAGIC):
        from wafertool.io.tiff import open_tiff_frames

        return open_tiff_frames(path, mode)
    from wafertool.io.pictures import identify_format, open_picture_frames

    if image_class := identify_format(magic):
        return open_picture_frames(path, image_class, mode)
    problem = f"is not a {FORMAT_NAMES} image" if magic else "is empty"
    raise WafertoolError(f"{path}: this file {problem}. Check the order of the arguments, or export it as TIFF.")


def read_record(path: Path) -> Record | None:
    """The record of an image that wafertool wrote, or None for anybody else's."""
    with reading(path, "an image"):
        if (path / "zarr.json").is_file():
            return json.loads((path / "zarr.json").read_bytes()).get("attributes", {}).get("wafertool")
        if magic_of(path).startswith(TIFF_MAGIC):
            import tifffile

            with tifffile.TiffFile(path) as file:
                return (file.shaped_metadata or [{}])[0].get("wafertool")
    return None
