from wafertool.cli import options as opt
from wafertool.cli import recipes
from wafertool.cli.running import path


def align(
    layout: opt.Design,
    photo: opt.Photo,
    output: opt.ImageOutput,
    pixel_size: opt.PhotoPixelSize = None,
    layers: opt.Layers = None,
    cell: opt.Cell = None,
    near: opt.Near = None,
    points: opt.Points = None,
    edge_exclusion: opt.EdgeExclusion = None,
    recipe: recipes.RecipeFile = None,
    seed: opt.Seed = 0,
) -> None:
    """Find the layout in the photo, and draw it in the photo's own grid.

    \b
    Example:
      wafertool align wafer.gds photo.tif -o aligned.zarr
    """
    from wafertool.dies.recipe import Recipe
    from wafertool.io.atomic import check_replaceable
    from wafertool.registration.aligned import AlignOptions, align

    if recipe:
        check_replaceable(output.resolve(), [recipe], folder=output.is_dir())
    exclusions = Recipe.read(recipe).exclusions if recipe else ()
    options = AlignOptions(pixel_size, layers, cell, near, points, edge_exclusion or 0.0, exclusions)
    print(align(path(layout), path(photo), output, options))
