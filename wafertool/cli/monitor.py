import sys
from pathlib import Path
from typing import Annotated

import typer

from wafertool.cli import options as opt
from wafertool.cli.running import note


def monitor(
    table: Annotated[Path, opt.path_argument("TABLE", "What `vtl` printed, for images in order of time.")],
    baseline: Annotated[
        Path | None, typer.Option("--baseline", metavar="TABLE", help="The same for images that were in control.")
    ] = None,
    matrix: Annotated[
        Path | None, typer.Option("--matrix", metavar="TABLE", help="The same for a focus-exposure matrix.")
    ] = None,
    calibrate: Annotated[
        bool, typer.Option("--calibrate", help="TABLE is such a matrix: print each coordinate's sensitivity.")
    ] = False,
    every: Annotated[bool, typer.Option("--all", help="List the images that raise no alarm too.")] = False,
    false_alarms: Annotated[
        float, typer.Option("--false-alarms", min=1e-9, max=0.2, metavar="SHARE", help="To allow, an image.")
    ] = 0.0002,
    charts: Annotated[Path | None, opt.plot_option("--charts", "The control charts.")] = None,
) -> None:
    """Print as CSV the images that have drifted from a baseline. Exit 3 if there are any.

    \b
    Example:
      wafertool vtl inline | wafertool monitor - --baseline baseline.csv --charts charts.png
    """
    from wafertool.io.tables import write_table
    from wafertool.vtl import calibration, monitor

    if calibrate == bool(baseline) or (calibrate and (matrix or charts)):
        raise typer.BadParameter("Pass either --baseline, to watch images, or --calibrate alone.")
    if not baseline:
        write_table(sys.stdout, calibration.COLUMNS, calibration.Matrix.read(table).sensitivities())
        return
    chart = monitor.monitor(table, baseline, matrix=matrix, false_alarms=false_alarms)
    for image, coordinate in chart.baseline_outliers:
        note(f"{baseline}: {coordinate} of {image} is an outlier, and is excluded from the control limits.")
    if charts:
        from wafertool.vtl.charts import plot_control

        plot_control(charts, chart, filter(None, (table, baseline, matrix)))
    write_table(sys.stdout, monitor.COLUMNS, (row for row in chart.rows() if every or row["alarm"]))
    if count := int((chart.distances > 1).sum()):
        typer.echo(f"wafertool: {count} of {len(chart.images)} images have drifted from the baseline.", err=True)
        raise typer.Exit(3)
