from pathlib import Path
from typing import Annotated, Literal

import typer

from wafertool.cli import options as opt
from wafertool.cli.recipes import given
from wafertool.cli.running import paths


def restore(
    images: Annotated[list[Path], opt.path_argument("IMAGE...", "An SEM frame; with --average, repeats of it.")],
    output: opt.ImageOutput,
    method: Annotated[
        Literal["edges", "dip"], opt.choice_option("--method", "Ours, or the published pair of generators.")
    ] = "edges",
    deblur: Annotated[
        bool, typer.Option("--deblur/--no-deblur", help="Take out the blur as well as the noise.")
    ] = True,
    psf: Annotated[
        float | None, opt.positive_option("--psf", "The blur's σ. Default: as the edges show.", "PX")
    ] = None,
    average: Annotated[bool, typer.Option("--average", help="Register and average several frames first.")] = False,
    model: Annotated[
        Path | None, typer.Option("--model", metavar="FILE", help="Reuse an earlier frame's model.")
    ] = None,
    save_model: Annotated[Path | None, typer.Option("--save-model", metavar="FILE", help="Keep the model.")] = None,
    save_kernel: Annotated[
        Path | None, typer.Option("--save-kernel", metavar="IMAGE", help="Keep the blur, as .tif or .zarr.")
    ] = None,
    pixel_size: opt.PhotoPixelSize = None,
    preset: Annotated[
        Literal["lines", "2d"] | None, opt.choice_option("--preset", "For dip: the generator's size. Default: 2d.")
    ] = None,
    steps: Annotated[int | None, typer.Option("--steps", min=1, metavar="N", help="For dip. Default: 120.")] = None,
    image_tv: Annotated[float | None, typer.Option("--image-tv", min=0, help="For dip: λx. Default: 0.1.")] = None,
    kernel_tv: Annotated[float | None, typer.Option("--kernel-tv", min=0, help="For dip: λk. Default: 1.")] = None,
    seed: opt.Seed = 0,
) -> None:
    """Denoise and deblur an SEM frame, with no training data.

    \b
    Example:
      wafertool restore frame.tif -o restored.tif
    """
    from wafertool.sem.restoration import RestoreOptions, restore

    tuning, dip = given(preset=preset, steps=steps, image_tv=image_tv, kernel_tv=kernel_tv), None
    if (psf or model or save_model) if method == "dip" else tuning:
        raise typer.BadParameter("--preset, --steps and the λs go with dip; --psf and models go without it.")
    if psf and (psf > 20 or not deblur):
        raise typer.BadParameter("--psf is at most 20 px, and has no use with --no-deblur.")
    if len(frames := paths(images)) > 1 and not average:
        raise typer.BadParameter("Pass --average if these are repeats of one frame. Else, restore each by itself.")
    if method == "dip":
        from wafertool.sem.dip import DipOptions

        dip = DipOptions(**tuning, seed=seed)
    options = RestoreOptions(deblur, psf, model, pixel_size, dip)
    print(restore(frames, output, options, save_model=save_model, save_kernel=save_kernel))
