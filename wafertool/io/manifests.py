"""The JSON file in a folder of results, which says what the folder is and which files in it are wafertool's."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from wafertool.errors import WafertoolError, reading
from wafertool.io.atomic import MANIFESTS
from wafertool.io.provenance import Record, check_record

SUMMARY_NAME, TRUTH_NAME = MANIFESTS


def write_manifest(
    folder: Path,
    record: Record,
    facts: Mapping[str, Any] | None = None,
    *,
    name: str = SUMMARY_NAME,
    later: Iterable[str] = (),
) -> None:
    """`later` names the files that other commands may add."""
    contents = sorted({*later, *(path.name for path in folder.iterdir())})
    (folder / name).write_text(json.dumps({**(facts or {}), "wafertool": record | {"contents": contents}}, indent=1))


def read_manifest(folder: Path, *kinds: str) -> dict[str, Any]:
    if not (path := folder / SUMMARY_NAME).is_file():
        raise WafertoolError(f"{folder}: not a folder of results, as it has no {SUMMARY_NAME}. Name that folder.")
    with reading(path, "a summary"):
        summary = json.loads(path.read_bytes())
        check_record(summary.get("wafertool"), folder, *kinds)
    return summary
