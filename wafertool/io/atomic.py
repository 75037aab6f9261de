"""Atomic outputs: each is built in a hidden sibling directory, flushed to disk, then renamed."""

import errno
import glob
import json
import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path

from wafertool.errors import WafertoolError
from wafertool.io.file_types import check_file_replaceable
from wafertool.io.locks import hold_mutex, hold_ownership, is_abandoned

# A result directory lists the entries that wafertool wrote in one of these.
MANIFESTS = ("summary.json", "truth.json")
DISPOSABLE_PATTERNS = (".DS_Store", "Thumbs.db", ".*.????????.partial", ".*.wafertool-lock")
CONCURRENT_FSYNCS = 16  # they only wait, and the filesystem merges their journal commits


@contextmanager
def staged(output: Path, inputs: Iterable[Path] = (), *, folder: bool = False) -> Iterator[Path]:
    """Yield a path to build at, and move it to `output` if the block ends without an error.

    A directory that exists at `output` keeps its inode, so a shell or a lock on it stays valid.
    """
    output, inputs = output.resolve(), list(inputs)
    _check_inputs(output, inputs)
    if output.parent == output:
        raise WafertoolError(f"{output}: the root directory cannot be replaced. Choose another -o.")
    _check_file_type(output, is_directory=folder)
    output.parent.mkdir(parents=True, exist_ok=True)
    # Not a lock on the parent directory: the caller may hold that, as in `flock DIR wafertool ...`.
    mutex_path = output.with_name(f".{output.name}.wafertool-lock")
    with ExitStack() as cleanup:
        with hold_mutex(mutex_path):
            _remove_abandoned_stages(output)
            check_replaceable(output, inputs, folder=folder)
            stage = Path(tempfile.mkdtemp(prefix=f".{output.name}.", suffix=".partial", dir=output.parent))
            cleanup.callback(_remove_stage, stage, output)
            cleanup.enter_context(hold_ownership(stage))
        built = stage / "new" / output.name
        built.parent.mkdir()
        yield built
        _fsync_tree(built)
        with hold_mutex(mutex_path):
            check_replaceable(output, inputs, folder=folder)
            if output.is_dir():
                (stage / "replaced").mkdir()
                output.rename(stage / "old")
            elif output.exists():
                check_file_replaceable(output, built)
            _commit(stage, output)


def check_replaceable(output: Path, inputs: Iterable[Path], *, folder: bool) -> None:
    """Refuse an `output` that is an input, a user's file, or a directory with entries that wafertool did not write."""
    _check_inputs(output, inputs)
    _check_file_type(output, is_directory=folder)
    if output.is_file():
        check_file_replaceable(output)
    elif output.is_dir():
        result_entries = _read_result_entries(output)
        for name in sorted(entry.name for entry in output.iterdir()):
            if name not in result_entries and not any(fnmatchcase(name, pattern) for pattern in DISPOSABLE_PATTERNS):
                raise WafertoolError(
                    f"{output}: this directory contains {name!r}, which is no part of an earlier result. "
                    "Move that away, or choose another -o."
                )
        with suppress(FileNotFoundError):  # the working directory is deleted already
            if output in Path.cwd().parents:
                raise WafertoolError(
                    f"{output}: replacing its contents would delete the working directory {Path.cwd()}. "
                    "Change to another directory."
                )


def _check_inputs(output: Path, inputs: Iterable[Path]) -> None:
    for source in inputs:
        if source.resolve().is_relative_to(output) or (source.is_dir() and output.is_relative_to(source.resolve())):
            raise WafertoolError(f"{output}: writing here would overwrite the input {source}. Choose another -o.")


def _check_file_type(output: Path, *, is_directory: bool) -> None:
    try:
        mode = output.stat().st_mode
    except FileNotFoundError:
        return
    if not (stat.S_ISDIR(mode) or stat.S_ISREG(mode)):
        raise WafertoolError(f"{output}: not a regular file. Choose another -o.")
    if is_directory and stat.S_ISREG(mode):
        raise WafertoolError(f"{output}: this is a file, and the result is a directory. Choose another -o.")
    if not is_directory and stat.S_ISDIR(mode):
        raise WafertoolError(f"{output}: this is a directory, and the result is a file. Choose another -o.")


def _read_result_entries(directory: Path) -> set[str]:
    for manifest in ("zarr.json", *MANIFESTS):
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            content = json.loads((directory / manifest).read_bytes())
            return {manifest, *content.get("attributes", content)["wafertool"]["contents"]}
    return set()


def _commit(stage: Path, output: Path) -> None:
    """Rename the finished result to `output`, after moving it into the earlier directory if `stage` holds that.

    Each step is a rename, and the names in `stage` record the progress, so an interrupted commit can be resumed.
    """
    built, earlier, emptied = stage / "new" / output.name, stage / "old", stage / "emptied"
    if earlier.exists():
        _move_entries(earlier, stage / "replaced")
        earlier.rename(emptied)
    if emptied.exists():
        _move_entries(built, emptied)
        _fsync(emptied)
        emptied.replace(built)
    os.utime(built)  # Make reads only a directory's own modification time
    built.replace(output)
    _fsync(output.parent)


def _move_entries(source_directory: Path, target_directory: Path) -> None:
    for entry in list(source_directory.iterdir()):
        entry.rename(target_directory / entry.name)


def _remove_abandoned_stages(output: Path) -> None:
    for stage in output.parent.glob(f".{glob.escape(output.name)}.????????.partial"):
        with suppress(OSError):  # another user's stage must not block this run
            if is_abandoned(stage):
                _remove_stage(stage, output)


def _remove_stage(stage: Path, output: Path) -> None:
    built = stage / "new" / output.name
    if not output.exists():
        if (stage / "replaced").exists() and built.exists():
            _commit(stage, output)
        elif (stage / "old").exists():  # version 0.2.0 was stopped between its two renames
            (stage / "old").rename(output)
    with suppress(OSError):  # so that a partly deleted result is never committed
        built.rename(stage / "discarded")
    shutil.rmtree(stage, ignore_errors=True)


def _fsync_tree(root: Path) -> None:
    """Without this, a power failure can persist the rename but not the data."""
    paths = [root, *(path for path in root.rglob("*") if not path.is_symlink())]
    with ThreadPoolExecutor(CONCURRENT_FSYNCS) as pool:
        list(pool.map(_fsync, paths))


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # SMB cannot flush a directory
            raise
    finally:
        os.close(descriptor)
