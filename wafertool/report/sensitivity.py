"""What an inspection could have shown, in words, for the page and for the terminal."""

from collections.abc import Callable, Sequence
from typing import Any

from wafertool.report.drawing import length_label, percent

MAX_NAMED_DIES = 6


def describe_sensitivity(summary: dict[str, Any], get_layer_name: Callable[[str], str] = str) -> list[tuple[str, str]]:
    """Return labelled lines: the capture rate, the detection limits, the unjudged dies and the invisible layers."""
    lines = [("Capture rate", "not measured")]
    if summary["capture_rate"] is not None:
        minimum = summary["criteria"]["min_capture_rate"]
        size_um, size_px = summary["min_detectable_size_um"], summary["min_detectable_size_px"]
        size = f"{length_label(size_um, True)} ({size_px:g} px)" if size_um else size_px and f"{size_px:g} px"
        contrast, undetected = summary["min_detectable_contrast"], "none of those injected"
        lines = [
            ("Capture rate", f"{percent(summary['capture_rate'])} of injected defects; a die needs {percent(minimum)}"),
            ("Smallest detectable size", size or undetected),
            ("Smallest detectable contrast", f"{contrast:.0%} of the brightest material" if contrast else undetected),
        ]
    lines += [("Not judged", f"{cause}: {format_dies(names)}") for cause, names in summary["not_inspected"].items()]
    if layers := summary.get("invisible_layers"):
        lines.append(("Layers that the photo does not show", ", ".join(map(get_layer_name, layers))))
    return lines


def format_dies(names: Sequence[str]) -> str:
    remainder = f" and {len(names) - MAX_NAMED_DIES:,} more" if len(names) > MAX_NAMED_DIES else ""
    return ", ".join(names[:MAX_NAMED_DIES]) + remainder
