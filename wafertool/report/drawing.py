"""What the pages share: the templates, and the geometry of maps and charts."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import jinja2
import numpy as np

from wafertool import __version__
from wafertool.geometry import affine
from wafertool.io.results import CLASSES

MAP_UNITS = 1000


def render(template: str, **values: object) -> str:
    text = _templates().get_template(template).render(version=__version__, **values)
    return text.encode(errors="replace").decode()  # a file name need not be valid text


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("wafertool.report")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {"percent": percent, "figure": figure}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def percent(share: float | None) -> str:
    """Never rounded up to all, or down to none."""
    if share is None:
        return "–"
    return f"{100 * (min(max(share, 0.001), 0.999) if 0 < share < 1 else share):.1f}%"


def figure(value: float | None) -> str:
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 100 else np.format_float_positional(value, 3, fractional=False, trim="-")


def round_length(most: float) -> float:
    """The greatest of 1, 2, 5, 10, 20 … that is at most `most`."""
    power = 10.0 ** np.floor(np.log10(most))
    return float(max(step * power for step in (1, 2, 5) if step * power <= most * 1.000001))


def length_label(length: float, has_scale: bool) -> str:
    unit, per_um = (
        ("px", 1) if not has_scale else ("nm", 1e3) if length < 1 else ("µm", 1) if length < 1e3 else ("mm", 1e-3)
    )
    return f"{figure(length * per_um)} {unit}"


class Map:
    """Part of the layout, upright, in a picture whose longer side is MAP_UNITS."""

    def __init__(self, box_um: np.ndarray, has_scale: bool = True) -> None:
        size = box_um[2:] - box_um[:2]
        scale = 0.96 * MAP_UNITS / size.max()
        self.width, self.height = (size * scale + (0.04 * MAP_UNITS, 0.08 * MAP_UNITS)).round().tolist()
        corner = affine.translation(0.02 * MAP_UNITS, 0.02 * MAP_UNITS)
        self.from_layout = corner @ affine.scaling(scale, -scale) @ affine.translation(-box_um[0], -box_um[3])
        bar = round_length(size.max() / 6)
        self.bar, self.bar_label = round(bar * scale, 1), length_label(bar, has_scale)

    def points(self, points_um: np.ndarray) -> list[list[float]]:
        return affine.apply(self.from_layout, points_um).round(1).tolist()

    def rectangles(self, boxes_um: np.ndarray) -> list[list[float]]:
        """Each as x, y, width, height."""
        corner, far = (affine.apply(self.from_layout, boxes_um[:, columns]) for columns in ([0, 3], [2, 1]))
        return np.hstack([corner, far - corner]).round(2).tolist()

    def dots(self, points_um: np.ndarray, classes: Sequence[str]) -> dict[str, str]:
        """For each class, an SVG path that round line ends turn into dots."""
        paths: dict[str, list[str]] = {name: [] for name in CLASSES}
        for (x, y), name in zip(self.points(points_um), classes, strict=True):
            paths[name].append(f"M{x} {y}h0")
        return {name: "".join(dict.fromkeys(path)) for name, path in paths.items()}

    @staticmethod
    def dot_size(count: int) -> float:
        return round(float(np.clip(200 / np.sqrt(count + 1), 2.5, 11)), 1)


@dataclass(frozen=True)
class Bar:
    label: str
    count: int
    share: float  # of the longest bar
    cumulative: float  # of the total, with the bars before it


def pareto(classes: Sequence[str]) -> list[Bar]:
    return _bars(Counter(classes).most_common())


def histogram(sizes: np.ndarray, has_scale: bool) -> list[Bar]:
    if not len(sizes):
        return []
    edges = [round_length(sizes.min())]
    while edges[-1] <= sizes.max():
        edges.append(round_length(2.6 * edges[-1]))
    labels = [f"{length_label(low, has_scale)} – {length_label(high, has_scale)}" for low, high in pairwise(edges)]
    return _bars(list(zip(labels, np.histogram(sizes.clip(edges[0]), edges)[0].tolist(), strict=True)))


def _bars(counts: list[tuple[str, int]]) -> list[Bar]:
    numbers = np.array([count for _, count in counts])
    running = np.cumsum(numbers) / max(numbers.sum(), 1)
    return [
        Bar(label, count, count / numbers.max(), share) for (label, count), share in zip(counts, running, strict=True)
    ]
