"""What every result records of its making: the version, the options and the sources."""

import os
import zlib
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from wafertool import __version__
from wafertool.errors import WafertoolError

FORMAT_VERSION = 1

Record = dict[str, Any]


def new_record(kind: str, output: Path, sources: Mapping[str, Path], options: Mapping[str, Any]) -> Record:
    """The record of a result that will lie at `output`. Sources are named relative to its folder."""
    folder = output.resolve().parent
    return {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "kind": kind,
        "options": dict(options),
        "sources": {role: describe_source(path, folder) for role, path in sources.items()},
    }


def describe_source(path: Path, folder: Path) -> Record:
    return {
        "path": os.path.relpath(path.resolve(), folder),
        "fingerprint": fingerprint(path),
        "modified_ns": path.stat().st_mtime_ns,
    }


def check_record(record: Record | None, path: Path, *kinds: str) -> Record:
    """Return the record of `path`, provided that it is one of `kinds` and that this release can read it."""
    if record is None or (kinds and record.get("kind") not in kinds):
        found = f"a result of kind {record.get('kind')!r}" if record else "not a result of wafertool"
        raise WafertoolError(f"{path}: this is {found}, and this step needs one of kind {' or '.join(kinds)}.")
    if record["format_version"] > FORMAT_VERSION:
        raise WafertoolError(f"{path}: written by the newer wafertool {record['version']}. Upgrade to read it.")
    return record


def source_path(record: Record, role: str, result: Path) -> Path:
    """Where the source of `result` lies, provided that it has not changed since."""
    source = record["sources"][role]
    path = Path(os.path.normpath(result.resolve().parent / source["path"]))
    if not path.exists():
        raise WafertoolError(f"{result}: its {role} {path} is gone. Put it back, or make {result.name} anew.")
    untouched = path.is_file() and path.stat().st_mtime_ns == source["modified_ns"]
    if not untouched and fingerprint(path) != source["fingerprint"]:
        raise WafertoolError(f"{result}: its {role} {path} has changed since. Make {result.name} anew.")
    return path


def fingerprint(path: Path) -> str:
    """The size and CRC-32 of a file, or of all the files in a folder."""
    files = sorted(each for each in path.rglob("*") if each.is_file()) if path.is_dir() else [path]
    return _checksum(tuple((each.absolute(), each.stat().st_ctime_ns, each.stat().st_size) for each in files))


@lru_cache(maxsize=8)
def _checksum(files: tuple[tuple[Path, int, int], ...]) -> str:
    size = checksum = 0
    for path, *_ in files:
        with path.open("rb") as file:
            while data := file.read(1 << 22):
                size, checksum = size + len(data), zlib.crc32(data, checksum)
    return f"{size}:{checksum:08x}"
