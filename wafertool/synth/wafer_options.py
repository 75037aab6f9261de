"""The options of the wafer simulator, their limits and their presets."""

from dataclasses import dataclass

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.io.raster import check_size

MAX_JPEG_PIXELS, MAX_JPEG_SIDE_PX = 100_000_000, 65_500  # the encoder takes the whole image at once
MAX_DISTORTION = 0.05


@dataclass(frozen=True)
class WaferOptions:
    width: int = 2048
    height: int = 2048
    pixel_size_um: float = 3.7
    layers: int = 8
    defects_per_mpx: float = 20.0
    wide_defects: bool = False  # also a faint wide stain, a missing pad, and a die that lacks a layer
    round: bool = False  # the whole wafer on a dark chuck
    stitched: bool = True
    grey: bool = False
    bits: int = 8
    designs: int | None = None  # the number of distinct die designs
    seed: int = 0  # of the layout and the process
    wafer: int = 0  # another number gives the next wafer of the same layout and process
    published: bool = False  # as in the golden-die paper: its defects, and a camera whose only fault is noise
    tray: bool = False  # a diced piece in a tray or on a stage, with a burned-in scale label and crosshair
    undrawn: bool = False  # edge dies, test dies, scribe-line structures and dummy fill that layout.gds lacks
    grain: float = 0.0  # coarse metal grain, 0 to 1
    glow: float = 0.0  # halos and colour fringes around bright metal, 0 to 1
    saturation: float = 0.0  # overexposure of metal, 0 to 1
    jpeg_quality: int | None = None  # write photo.jpg, with no pixel size, instead of photo.tif
    distortion: float = 0.0  # relative radial displacement in a field's corners; positive is barrel distortion
    mask_defect: bool = False  # one extra and one missing shape in every die of one design


PUBLISHED = WaferOptions(10_000, 10_000, layers=5, defects_per_mpx=24, stitched=False, published=True)


def sample_microscope_options(seed: int) -> WaferOptions:
    """Return the options for one JPEG frame of a diced piece, with optical effects whose strengths follow `seed`."""
    rng = np.random.default_rng([seed, 3])
    grain, glow, saturation, distortion = rng.uniform((0.2, 0.1, -0.4, -0.006), (1, 1, 1, 0.006)).round(4).tolist()
    return WaferOptions(
        stitched=False,
        seed=seed,
        tray=True,
        grain=grain,
        glow=glow,
        saturation=max(saturation, 0.0),
        jpeg_quality=int(rng.integers(75, 96)),
        distortion=distortion,
    )


def validate_options(options: WaferOptions) -> None:
    width, height, min_side_px = options.width, options.height, 640 if options.round else 256
    if min(width, height) < min_side_px:
        raise WafertoolError(f"--size is {width} × {height} px. A wafer needs at least 256 px a side (640 if round).")
    check_size("The wafer", height, width)
    if options.bits not in (8, 12, 16):
        raise WafertoolError(f"--bits is {options.bits}. It must be 8, 12 or 16.")
    if options.tray and options.round:
        raise WafertoolError("--tray shows a diced piece and --round a whole wafer. Pass only one of them.")
    for name, value, minimum, maximum in (
        ("--defects", options.defects_per_mpx, 0, 500),
        ("--layers", options.layers, 3, 64),
        ("--grain", options.grain, 0, 1),
        ("--glow", options.glow, 0, 1),
        ("--saturation", options.saturation, 0, 1),
        ("--distortion", options.distortion, -MAX_DISTORTION, MAX_DISTORTION),
        ("--jpeg-quality", options.jpeg_quality, 1, 100),
    ):
        if value is not None and not minimum <= value <= maximum:
            raise WafertoolError(f"{name} is {value}. It must be between {minimum} and {maximum}.")
    if options.jpeg_quality is not None and (
        options.bits != 8 or width * height > MAX_JPEG_PIXELS or max(width, height) > MAX_JPEG_SIDE_PX
    ):
        raise WafertoolError(
            f"A JPEG photo is limited to 8 bits, {MAX_JPEG_PIXELS // 10**6} megapixels and {MAX_JPEG_SIDE_PX:,} px a "
            f"side, but this one has {options.bits} bits and {width:,} × {height:,} px. Pass --jpeg-quality 0 for TIFF."
        )
