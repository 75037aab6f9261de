from dataclasses import replace
from typing import Annotated, Literal

from typer import Option

from wafertool.cli import options as opt
from wafertool.cli.recipes import given


def wafer(
    output: opt.FolderOutput,
    preset: Annotated[
        Literal["stitched", "published", "microscope"],
        opt.choice_option(
            "--preset",
            "published: the paper's wafer of 10,000 px and 5 layers, with only noise. "
            "microscope: one JPEG frame of a diced piece, with optical effects whose strengths follow the seed.",
        ),
    ] = "stitched",
    size: Annotated[
        int | None, Option("--size", metavar="PX", help="The photo's width, and its height too. Default: 2048.")
    ] = None,
    height: Annotated[int | None, Option("--height", metavar="PX", help="The photo's height.")] = None,
    pixel_size: opt.PixelSize = "3.7um",  # type: ignore[assignment]
    layers: Annotated[int | None, Option("--layers", min=3, max=64, metavar="N", help="Default: 8.")] = None,
    defects: Annotated[
        float | None, Option("--defects", min=0, max=500, metavar="N", help="A megapixel. Default: 20.")
    ] = None,
    wide_defects: Annotated[
        bool, Option("--wide-defects", help="Add a wide stain, a missing pad, a missing layer.")
    ] = False,
    round: Annotated[bool, Option("--round", help="Show the whole wafer on a dark chuck.")] = False,
    stitched: Annotated[
        bool | None, Option("--stitched/--single-field", help="Scan the wafer in fields. Default: by the preset.")
    ] = None,
    grey: Annotated[bool, Option("--grey", help="Use a monochrome camera.")] = False,
    bits: Annotated[int, Option("--bits", metavar="N", help="8, 12 or 16.")] = 8,
    designs: Annotated[
        int | None, Option("--designs", min=1, metavar="N", help="Different dies. Default: up to 150.")
    ] = None,
    tray: Annotated[
        bool | None, Option("--tray/--no-tray", help="Show a diced piece in a tray, with a scale label and crosshair.")
    ] = None,
    undrawn: Annotated[
        bool, Option("--undrawn", help="Add edge dies, test dies, scribe structures and fill that the layout lacks.")
    ] = False,
    mask_defect: Annotated[
        bool, Option("--mask-defect", help="Add an extra and a missing shape to every die of one design.")
    ] = False,
    grain: Annotated[float | None, Option("--grain", metavar="NUMBER", help="Coarse metal grain, 0 to 1.")] = None,
    glow: Annotated[float | None, Option("--glow", metavar="NUMBER", help="Halos and colour fringes, 0 to 1.")] = None,
    saturation: Annotated[
        float | None, Option("--saturation", metavar="NUMBER", help="Overexposure of metal, 0 to 1.")
    ] = None,
    distortion: Annotated[
        float | None, Option("--distortion", metavar="NUMBER", help="Radial: -0.05 (pincushion) to 0.05 (barrel).")
    ] = None,
    jpeg_quality: Annotated[
        int | None,
        Option("--jpeg-quality", min=0, max=100, metavar="N", help="Write photo.jpg, with no pixel size. 0: TIFF."),
    ] = None,
    seed: opt.Seed = 0,
    number: Annotated[
        int, Option("--wafer", min=0, metavar="N", help="Another wafer of the same layout and process.")
    ] = 0,
) -> None:
    """Simulate a multi-project wafer: layout, photo, defect mask and truth table.

    \b
    Example:
      wafertool synth wafer -o wafer --size 4000 --round --seed 7
    """
    from wafertool.synth.wafer import PUBLISHED, WaferOptions, sample_microscope_options, synth_wafer

    base = {"stitched": WaferOptions(), "published": PUBLISHED, "microscope": sample_microscope_options(seed)}[preset]
    base = replace(base, wide_defects=wide_defects, round=round, grey=grey, undrawn=undrawn, mask_defect=mask_defect)
    base = replace(base, pixel_size_um=pixel_size, bits=bits, seed=seed, wafer=number, tray=base.tray and not round)
    overrides = given(width=size, height=size if height is None else height, layers=layers, defects_per_mpx=defects)
    overrides |= given(designs=designs, stitched=stitched, tray=tray)
    overrides |= given(grain=grain, glow=glow, saturation=saturation, distortion=distortion)
    if jpeg_quality is not None:
        overrides["jpeg_quality"] = jpeg_quality or None
    print(synth_wafer(output, replace(base, **overrides)))


def dicing(
    output: opt.FolderOutput,
    size: Annotated[int, Option("--size", metavar="PX", help="The photo's side.")] = 2600,
    pitch: Annotated[float | None, opt.positive_option("--pitch", "Of the chips. Default: by the seed.", "PX")] = None,
    cut: Annotated[Literal["laser", "blade"] | None, opt.choice_option("--cut", "Default: by the seed.")] = None,
    faults: Annotated[float, Option("--faults", min=0, max=0.2, metavar="SHARE", help="Of the streets.")] = 0.06,
    chips: Annotated[bool, Option("--chips", help="Write a picture a chip, instead of one photo.")] = False,
    pixel_size: opt.PixelSize = "5um",  # type: ignore[assignment]
    seed: opt.Seed = 0,
    number: Annotated[int, Option("--wafer", min=0, metavar="N", help="Another wafer of the same chip type.")] = 0,
) -> None:
    """Simulate a diced wafer, with the true place and class of each street.

    \b
    Example:
      wafertool synth dicing -o diced --cut blade --seed 3
    """
    from wafertool.synth.dicing import DicingOptions, synth_dicing

    print(synth_dicing(output, DicingOptions(size, pitch, cut, faults, chips, pixel_size, seed, number)))


def sem(
    output: opt.FolderOutput,
    pattern: Annotated[Literal["lines", "holes"], opt.choice_option("--pattern", "The features.")] = "lines",
    size: Annotated[int, Option("--size", metavar="PX", help="The frame's side.")] = 1024,
    pixel_size: opt.PixelSize = "1nm",  # type: ignore[assignment]
    pitch: Annotated[float, opt.length_option("--pitch", "Of the features.")] = "96nm",  # type: ignore[assignment]
    cd: Annotated[float, opt.length_option("--cd", "Their width or diameter.")] = "44nm",  # type: ignore[assignment]
    roughness: Annotated[float, opt.length_option("--roughness", "3σ LER or LCDU.")] = "3.3nm",  # type: ignore
    correlation: Annotated[float, opt.length_option("--correlation-length", "Of the LER.")] = "20nm",  # type: ignore
    exponent: Annotated[float, Option("--exponent", min=0.1, max=2, help="Of the LER's spectrum.")] = 0.7,
    angle: Annotated[float, Option("--angle", min=-180, max=180, metavar="DEGREES", help="From upright.")] = 0,
    bloom: Annotated[float, Option("--bloom", min=0, max=5, help="Edge brightness, over the contrast.")] = 1.5,
    blur: Annotated[float, opt.length_option("--blur", "The beam's σ.")] = "1.8nm",  # type: ignore[assignment]
    dose: Annotated[float, opt.positive_option("--dose", "Electrons a pixel.")] = 8,
    scan_noise: Annotated[float, Option("--scan-noise", min=0, max=0.9, help="Its correlation along rows.")] = 0,
    flaws: Annotated[bool, Option("--flaws", help="Add a bridge and a break to the lines.")] = False,
    frames: Annotated[int, Option("--frames", min=1, max=1000, metavar="N", help="Repeats, which drift.")] = 1,
    bits: Annotated[int, Option("--bits", min=8, max=16, metavar="N", help="Of a pixel.")] = 8,
    seed: opt.Seed = 0,
) -> None:
    """Simulate a low-dose SEM frame, with its sharp and noiseless truth.

    \b
    Example:
      wafertool synth sem -o sem --pattern holes --dose 5
    """
    from wafertool.synth.sem import SemOptions, synth_sem

    lengths = (each / pixel_size for each in (pitch, cd, roughness, correlation))
    optics = exponent, angle, bloom, blur / pixel_size, dose, scan_noise
    print(synth_sem(output, SemOptions(pattern, size, *lengths, *optics, flaws, frames, bits, pixel_size, seed)))  # type: ignore


def cdsem(
    output: opt.FolderOutput,
    stage: Annotated[Literal["sem", "resist", "aerial"], opt.choice_option("--stage", "Of the chain.")] = "sem",
    repeats: Annotated[int, Option("--repeats", min=1, max=1000, metavar="N", help="Of each focus and dose.")] = 3,
    baseline: Annotated[int, Option("--baseline", min=0, max=9999, metavar="N", help="Images in control.")] = 50,
    inline: Annotated[int, Option("--inline", min=0, max=9999, metavar="N", help="Images to monitor.")] = 30,
    after: Annotated[int, Option("--after", min=0, metavar="N", help="Inline images before the drift.")] = 20,
    defocus: Annotated[float, Option("--defocus-nm", min=-300, max=300, help="The drift in focus.")] = 50,
    dose: Annotated[float, Option("--dose-percent", min=-50, max=50, help="The drift in dose.")] = 0,
    seed: opt.Seed = 0,
) -> None:
    """Simulate CD-SEM images: a focus-exposure matrix, a baseline, and a run that drifts.

    \b
    Example:
      wafertool synth cdsem -o litho --defocus-nm 0 --dose-percent 5
    """
    from wafertool.synth.cdsem import CdsemOptions, synth_cdsem

    print(synth_cdsem(output, CdsemOptions(stage, repeats, baseline, inline, after, defocus, dose, seed)))


def maps(
    output: opt.FolderOutput,
    count: Annotated[int, Option("--count", min=1, max=9999, metavar="N", help="Maps of each pattern.")] = 100,
    side: Annotated[int | None, Option("--side", min=12, max=1024, metavar="N", help="Dies. Default: varied.")] = None,
    seed: opt.Seed = 0,
) -> None:
    """Simulate wafer maps of the nine standard patterns, in a folder each.

    \b
    Example:
      wafertool synth maps -o maps --count 200
    """
    from wafertool.synth.maps import synth_maps

    print(synth_maps(output, count=count, side=side, seed=seed))
