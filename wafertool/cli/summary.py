"""An inspection in a few lines, for a terminal."""

import sys
from typing import Any

from wafertool.cli.running import note


def print_warning(text: str) -> None:
    print(f"wafertool: warning: {text}", file=sys.stderr)


def note_summary(summary: dict[str, Any]) -> None:
    for warning in summary.get("warnings", ()):
        print_warning(warning)
    if names := summary["edits"]["unmatched_dies"]:
        print_warning(f"the edits of {', '.join(names)} in dies.csv match no die now, and are not applied.")
    classes = ", ".join(f"{count} {name}" for name, count in summary["classes"].items() if count)
    dies = ", ".join(f"{count} {verdict.replace('-', ' ')}" for verdict, count in summary["dies"].items())
    note(f"Defects  {summary['defects']}" + (f": {classes}" if classes else ""))
    note(f"Dies     {dies}")
    if summary["yield"] is not None:
        note(f"Yield    {summary['yield']:.1%}")
    if "not_inspected" in summary:  # a dicing result has no capture rate
        from wafertool.report.sensitivity import describe_sensitivity

        for label, text in describe_sensitivity(summary):
            note(f"{label}: {text}")
    if names := summary["edits"]["verdicts"]:
        note(f"Edited   verdicts of {', '.join(names)}")
    if summary["repeaters"]:
        note(f"Repeats  {summary['repeaters']} defects recur in dies of one design; check the mask")
