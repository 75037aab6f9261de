"""PNG, JPEG, JPEG 2000, BMP and WebP, which are decoded whole and held in memory."""

import re
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import BmpImagePlugin, ExifTags, Jpeg2KImagePlugin, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
from PIL.ImageFile import ImageFile

from wafertool.errors import reading
from wafertool.io.axes import StackMode, check_single_frame
from wafertool.io.instruments import list_text_parsers, resolve_calibration
from wafertool.io.palettes import build_lookup_table
from wafertool.io.raster import ArrayRaster, Raster, check_decoded_size, upright

# The format classes are used directly, because `Image.open` rejects images the size of a wafer.
IMAGE_CLASSES: dict[bytes, type[ImageFile]] = {
    rb"\x89PNG": PngImagePlugin.PngImageFile,
    rb"\xff\xd8\xff": JpegImagePlugin.JpegImageFile,
    rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51": Jpeg2KImagePlugin.Jpeg2KImageFile,
    rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0": BmpImagePlugin.BmpImageFile,  # ends in the size of the DIB header
    rb"RIFF.{4}WEBP": WebPImagePlugin.WebPImageFile,
}


def identify_format(magic: bytes) -> type[ImageFile] | None:
    return next((value for pattern, value in IMAGE_CLASSES.items() if re.match(pattern, magic, re.DOTALL)), None)


def open_picture_frames(path: Path, image_class: type[ImageFile], mode: StackMode) -> list[Raster]:
    with reading(path, f"a {image_class.format} image"), image_class(path) as image:
        frame_count = getattr(image, "n_frames", 1)
        check_single_frame(path, frame_count, [f"{frame_count} animation frames (axis T)"], mode)
        check_decoded_size(path, frame_count * image.width * image.height * len(image.getbands()))
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
        parsers = list_text_parsers(path, _iterate_header_blocks(image))
        pixel_size, picture_height = resolve_calibration(parsers, image.height, image.width)
        frames = []
        for index in range(frame_count):
            image.seek(index)
            raster = ArrayRaster(_decode_frame(image, path, is_animated=frame_count > 1), pixel_size, str(path))
            raster.picture_height = picture_height
            frames.append(upright(raster, orientation))
    return frames


def _iterate_header_blocks(image: ImageFile) -> Iterator[bytes | str]:
    """Yield a JPEG's APP and COM segments, and the text chunks, EXIF and XMP of other formats."""
    yield from (segment for _, segment in getattr(image, "applist", ()))
    yield from (value for value in image.info.values() if isinstance(value, bytes | str))


def _decode_frame(image: ImageFile, path: Path, *, is_animated: bool) -> np.ndarray:
    """Return the current frame as (channel, y, x), without alpha."""
    if image.mode in ("P", "PA"):
        indices = np.atleast_3d(np.asarray(image))[..., 0]
        table = build_lookup_table(np.array(image.getpalette(), np.uint8).reshape(-1, 3).T)
        return indices[None] if table is None else table[:, indices]
    if image.mode in ("1", "CMYK"):
        pixels = np.asarray(image.convert("L" if image.mode == "1" else "RGB"))
    elif image.format == "PNG" and not is_animated:
        pixels = imagecodecs.png_decode(path.read_bytes())  # Pillow would reduce 16-bit colour to 8 bits
    elif image.format == "JPEG2000":
        pixels = imagecodecs.jpeg2k_decode(path.read_bytes(), planar=False)  # likewise
    else:
        pixels = np.asarray(image)
    channels = np.atleast_3d(pixels).transpose(2, 0, 1)
    return channels[: 3 if len(channels) >= 3 else 1]
