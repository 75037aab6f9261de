"""Run a cluster worker's tasks in their client's working directory, so that relative paths mean the same files."""

import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path

_condition = threading.Condition()
_active_directories: list[Path] = []  # one entry a running task, all equal
_restore = ExitStack()


@contextmanager
def share_working_directory(directory: Path) -> Iterator[None]:
    """Change to `directory`. A process has only one, so wait for the tasks that need another.

    If this host lacks `directory`, use an empty one, where a relative path fails instead of naming another file.
    """
    with _condition:
        _condition.wait_for(lambda: not _active_directories or _active_directories[0] == directory)
        if not _active_directories:
            try:
                _restore.enter_context(chdir(directory))
            except OSError:
                _restore.enter_context(chdir(_restore.enter_context(tempfile.TemporaryDirectory())))
        _active_directories.append(directory)
    try:
        yield
    finally:
        with _condition:
            _active_directories.pop()
            if not _active_directories:
                _condition.notify_all()
                _restore.close()
