"""The first tier of monitoring: how each coordinate answers to focus and to dose, on a focus-exposure matrix."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wafertool.errors import WafertoolError
from wafertool.vtl.features import Features

COLUMNS = (
    "coordinate",
    "focus_sensitivity",
    "focus_r2",
    "focus_slope_per_nm",
    "dose_sensitivity",
    "dose_r2",
    "dose_slope_per_percent",
)


@dataclass(frozen=True)
class Matrix:
    features: Features
    focus_nm: np.ndarray
    dose_percent: np.ndarray

    @classmethod
    def read(cls, path: Path) -> "Matrix":
        """Focus and dose are the columns focus_nm and dose_percent, or are in the names, as in focus-50_dose+10."""
        features = Features.read(path)
        table, settings = features.table, []
        for word, column in ("focus", "focus_nm"), ("dose", "dose_percent"):
            named = [re.findall(rf"{word}[_= ]?([-+]?\d+(?:\.\d+)?)", image, re.I) for image in features.images]
            if column in table.columns:
                settings.append(table.numbers(column)[:, 0])
            elif all(named) or (word == "dose" and not any(named)):
                settings.append(np.array([float(each[-1]) if each else 0.0 for each in named]))
            else:
                raise WafertoolError(
                    f"{table.name}: does not tell each image's {word}. Add a column {column}, "
                    "or name the images like focus-50_dose+10.png."
                )
        if np.ptp(np.abs(settings[0])) == 0:
            raise WafertoolError(f"{table.name}: all its images are equally far from focus, so it calibrates nothing.")
        return cls(features, settings[0], settings[1] - np.median(settings[1]))

    def sensitivities(self) -> list[dict[str, object]]:
        """As published: the slope against |focus| at the middle dose, times the depth of focus, over the range."""
        values, rows = self.features.values(), [{"coordinate": name} for name in self.features.names]
        for word, unit, own, other in (
            ("focus", "nm", np.abs(self.focus_nm), self.dose_percent),
            ("dose", "percent", self.dose_percent, self.focus_nm),
        ):
            used = np.abs(other) == np.abs(other).min()
            if np.ptp(setting := own[used]) == 0:
                continue
            slopes = np.polyfit(setting, values[used], 1)[0]
            ranges, variances = np.ptp(values[used], axis=0), values[used].var(axis=0)
            for row, slope, extent, variance in zip(rows, slopes, ranges, variances, strict=True):
                figures = (
                    (abs(slope) * np.ptp(setting) / extent, slope**2 * setting.var() / variance, slope)
                    if extent
                    else (0, 0, 0)
                )
                names = f"{word}_sensitivity", f"{word}_r2", f"{word}_slope_per_{unit}"
                row |= {name: float(f"{figure:.4g}") for name, figure in zip(names, figures, strict=True)}  # type: ignore
        return sorted(rows, key=lambda row: -row.get("focus_r2", 0))  # type: ignore

    def signatures(self, names: list[str]) -> dict[str, np.ndarray]:
        """For each cause, the shifts that its settings alone bring about: (setting, coordinate)."""
        values, focus, dose = self.features.values(names), np.abs(self.focus_nm), np.abs(self.dose_percent)
        best = values[(focus == focus.min()) & (dose == dose[focus == focus.min()].min())].mean(axis=0)

        def shifts(setting: np.ndarray, used: np.ndarray) -> np.ndarray:
            return np.array([values[used & (setting == each)].mean(axis=0) - best for each in np.unique(setting[used])])

        return {
            "focus": shifts(focus, (dose == dose.min()) & (focus > focus.min())),
            "resist or dose": shifts(self.dose_percent, (focus == focus.min()) & (dose > dose.min())),
        }
