"""The things to describe, from files of every kind."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from wafertool.errors import WafertoolError, reading
from wafertool.geometry.windows import Window
from wafertool.io.data_bar import picture_rows
from wafertool.io.images import check_grey_or_rgb, magic_of, open_frames
from wafertool.io.maps import GREYS, as_map, read_maps
from wafertool.io.raster import MAX_DECODED_BYTES, Raster

MAP_PX, MIN_SIDE_PX = 64, 8
MAX_PIXELS = 70e6
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@dataclass(frozen=True)
class Subject:
    name: str
    label: str
    picture: np.ndarray  # grey
    dies: np.ndarray | None = None  # if it is a wafer map


def subject_of(name: str, label: str, picture: np.ndarray, kind: str) -> Subject:
    """`kind` is "map", "image", or "auto" to tell by the picture."""
    if kind != "image" and (dies := as_map(picture, surely=kind == "map")) is not None:
        return map_subject(name, label, dies)
    if kind == "map":
        raise WafertoolError(
            f"{name}: is no wafer map, whose values are 0, 1, 2 or 0, 127, 255 for no die, pass, fail."
        )
    if min(picture.shape) < MIN_SIDE_PX or (picture.dtype.kind == "f" and not np.isfinite(picture).all()):
        raise WafertoolError(f"{name}: an image needs {MIN_SIDE_PX} px a side, and a number in each.")
    return Subject(name, label, picture)


def map_subject(name: str, label: str, dies: np.ndarray) -> Subject:
    drawn = Image.fromarray(GREYS.take(dies)).resize((MAP_PX, MAP_PX), Image.Resampling.BILINEAR)
    return Subject(name, label, np.asarray(drawn), dies)


def label_of(path: Path) -> str:
    return path.parent.name if path.parent.name not in ("", "..") else path.resolve().parent.name


def read_subjects(path: Path, kind: str) -> list[Subject]:
    """Return a subject for each frame of an image file, or for each map in a file of maps."""
    if (maps := read_maps(path, magic_of(path))) is not None:
        return [
            map_subject(f"{path}[{wafer}]" if len(maps) > 1 else str(path), label_of(path), dies)
            for wafer, dies in maps.items()
        ]
    return [_read_frame_subject(frame, label_of(path), kind) for frame in open_frames(path)]


def _read_frame_subject(frame: Raster, label: str, kind: str) -> Subject:
    if frame.shape[1] * frame.shape[2] > MAX_PIXELS:
        raise WafertoolError(
            f"{frame.name}: has over {MAX_PIXELS / 1e6:.0f} megapixels. Describe it in parts with --tile."
        )
    subject = subject_of(frame.name, label, brightness(check_grey_or_rgb(frame)), kind)
    if subject.dies is not None:
        return subject
    return subject_of(frame.name, label, subject.picture[: picture_rows(frame)], "image")


def brightness(image: Raster, window: Window | None = None) -> np.ndarray:
    """As Pillow converts colour to grey."""
    pixels = image.read(window)
    if len(pixels) < 3:
        return pixels[0]
    light = np.tensordot(LUMA, pixels[:3], 1)
    return np.rint(light).astype(pixels.dtype) if pixels.dtype.kind in "iu" else light


def read_stack(path: Path) -> Iterator[tuple[str, str, np.ndarray]]:
    """The name, the label and the picture of each entry of an .npz file, or of an .npy."""
    with reading(path, "a stack of arrays"):
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            arrays = {"": content}
        elif sum(each.file_size for each in content.zip.infolist()) > MAX_DECODED_BYTES:
            raise WafertoolError(
                f"{path}: unpacks to over {MAX_DECODED_BYTES >> 30} GiB. Split it, or save it as .npy."
            )
        else:
            arrays = dict(content)
    stacks = [array for array in arrays.values() if array.ndim in (3, 4) and array.dtype.kind in "biuf"]
    if len(stacks) != 1:
        raise WafertoolError(f"{path}: needs exactly one array of shape (image, y, x), and has {len(stacks)}.")
    labels = next((arrays[key] for key in ("labels", "label", "y", "arr_1") if key in arrays), None)
    if labels is not None and (labels.ndim not in (1, 2) or len(labels) != len(stacks[0])):
        raise WafertoolError(f"{path}: has {len(stacks[0])} images, and labels of shape {labels.shape}. Give one each.")
    for index, image in enumerate(_move_channels_last(stacks[0], path)):
        label = label_of(path) if labels is None else _format_label(path, labels[index], arrays.get("classes"))
        intensity = image[..., :3].mean(axis=2) if image.ndim == 3 else image
        yield f"{path}[{index}]", label, np.asarray(intensity, intensity.dtype.newbyteorder("="))


def _move_channels_last(stack: np.ndarray, path: Path) -> np.ndarray:
    """Return `stack` as (image, y, x) or (image, y, x, channel), with grey, RGB or RGBA channels."""
    if stack.ndim == 3 or stack.shape[3] in (1, 3, 4):
        return stack
    if stack.shape[1] in (1, 3):
        return np.moveaxis(stack, 1, 3)
    raise WafertoolError(
        f"{path}: the array of shape {stack.shape} has no axis of grey or RGB channels. Reshape it to (image, y, x)."
    )


def _format_label(path: Path, value: np.ndarray, classes: np.ndarray | None) -> str:
    """Several flags give names like 1+3."""
    parts = np.flatnonzero(value) if np.size(value) > 1 else np.ravel(value)
    if classes is not None and parts.dtype.kind in "iu":
        if ((parts < 0) | (parts >= len(classes))).any():
            raise WafertoolError(
                f"{path}: the label {parts.tolist()} is not an index into its {len(classes)} classes. Start at 0."
            )
        parts = classes[parts]
    return "+".join(parts.astype(str)) or "none"
