"""Pictures of a measurement: the spectrum of the roughness, and the edges over the frame."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.io.plots import plain_log_axes, plotting
from wafertool.sem.frames import Frame
from wafertool.sem.measurement import Measurement

MAX_PANELS = 24


def plot_spectra(measurements: Sequence[Measurement], output: Path) -> None:
    lines = [each for each in measurements if each.findings.spectra][:MAX_PANELS]
    if not lines:
        raise WafertoolError(f"{output}: only lines have a spectrum of roughness, and no image shows lines.")
    with plotting(output, (10, 3.9 * len(lines)), [each.path for each in measurements]) as figure:
        for row, measurement in zip(figure.subplots(len(lines), 2, squeeze=False), lines, strict=True):
            for axes, name in zip(row, ("ler", "lwr"), strict=True):
                fit, nm = measurement.findings.spectra[name], measurement.pixel_nm
                frequencies, scale = 1e3 * fit.frequencies / nm, nm**3
                axes.loglog(frequencies, fit.density * scale, ".", color="#5f6b7a", label="measured")
                title = f"{measurement.path.name}: {name.upper()} {3 * fit.measured * nm:.2f} nm as measured"
                if measurement.bias_note is None:
                    axes.plot(frequencies, (fit.fitted + fit.floor) * scale, label="fit")
                    shape = f"roughness: ξ = {fit.correlation_length * nm:.0f} nm, H = {fit.exponent:.2f}"
                    axes.plot(frequencies, fit.fitted * scale, "--", label=shape)
                    axes.plot(frequencies, fit.floor * scale, ":", label="noise floor")
                    title += f", {3 * fit.unbiased * nm:.2f} unbiased"
                axes.set(title=title, xlabel="frequency, per µm", ylabel="two-sided PSD, nm³")
                axes.set(ylim=(fit.density.min() * scale / 4, fit.density.max() * scale * 8))
                axes.legend(loc="upper right")
                plain_log_axes(axes.xaxis, axes.yaxis)


def plot_edges(measurements: Sequence[Measurement], output: Path) -> None:
    shown = measurements[:MAX_PANELS]
    columns = min(len(shown), 3)
    rows, side = -(-len(shown) // columns), 9 if len(shown) == 1 else 6
    aspect = max(np.divide(*Frame.open(each.path).picture.shape) for each in shown)
    with plotting(
        output, (side * columns, (side * min(aspect, 2) + 0.4) * rows), [each.path for each in measurements]
    ) as figure:
        for number, measurement in enumerate(shown, 1):
            frame, found = Frame.open(measurement.path).read(), measurement.findings
            title = (
                f"{measurement.path.name}: {len(found.features)} {found.pattern}, CD {measurement.row()['cd_nm']} nm"
            )
            axes = figure.add_subplot(rows, columns, number, title=title, xlabel="px")
            low, high = np.quantile(frame[::3, ::3], [0.002, 0.998])
            axes.imshow(frame, cmap="gray", vmin=low, vmax=high, extent=(0, frame.shape[1], len(frame), 0))
            gap = np.full((1, 2), np.nan)
            axes.plot(
                *np.vstack([part for trace in found.traces for part in (trace, gap)]).T, color="#ffb000", linewidth=0.7
            )
