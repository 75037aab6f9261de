import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import print_json


def probe(
    table: Annotated[Path, opt.path_argument("TABLE", "What `vtl` printed.")],
    output: Annotated[Path | None, opt.output_option("Also keep the classifier, as .safetensors.")] = None,
    model: Annotated[
        Path | None, typer.Option("--model", metavar="FILE", help="Print each row's class by this classifier instead.")
    ] = None,
    classifier: Annotated[
        Literal["auto", "linear", "svm", "ensemble"],
        opt.choice_option("--classifier", "As published, linear is for maps and svm for SEM images."),
    ] = "auto",
    refits: Annotated[
        int, typer.Option("--refits", min=0, metavar="N", help="Take the interval from N resamples, each trained anew.")
    ] = 0,
    plot: Annotated[Path | None, opt.plot_option("--plot", "The confusion matrix and the best features.")] = None,
    seed: opt.Seed = 0,
) -> None:
    """Print as JSON how well features tell the labels apart, or classify new rows.

    \b
    Example:
      wafertool vtl maps --features vtl,spatial | wafertool probe - -o patterns.safetensors
    """
    if model and (output or plot or refits or classifier != "auto"):
        raise typer.BadParameter("--model applies a classifier. The other options are for training one.")
    if model:
        from wafertool.io.tables import write_table
        from wafertool.vtl.features import Features
        from wafertool.vtl.probe import COLUMNS, Probe

        write_table(sys.stdout, COLUMNS, Probe.load(model).apply(Features.read(table)))
    else:
        from wafertool.vtl.validation import ProbeOptions, probe

        print_json(probe(table, ProbeOptions(classifier, refits, seed), output=output, plot=plot))
