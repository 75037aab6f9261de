"""Locks between runs. They are on regular files, because NFS keeps a lock on a directory local to one host."""

import fcntl
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

OWNER_NAME = "owner"
ABANDONED_AFTER_S = 7 * 24 * 3600


@contextmanager
def hold_mutex(path: Path) -> Iterator[None]:
    """Hold an exclusive lock on the file `path`, which exists only meanwhile."""
    while True:
        with path.open("ab") as file:
            _lock_if_supported(file.fileno())
            try:
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    continue
            except FileNotFoundError:  # the previous holder unlinked the file that this process waited on
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


@contextmanager
def hold_ownership(directory: Path) -> Iterator[None]:
    """Mark the staging `directory` as in use by this process."""
    with (directory / OWNER_NAME).open("w") as file:
        _lock_if_supported(file.fileno())
        print(socket.gethostname(), os.getpid(), file=file, flush=True)
        yield


def is_abandoned(directory: Path) -> bool:
    """Return whether the owner of the staging `directory` has ended.

    A free lock alone is no proof, as NFS can be mounted with local locks. The owner must also be a terminated
    process of this host, or have started more than `ABANDONED_AFTER_S` ago.
    """
    is_expired = time.time() - directory.stat().st_mtime > ABANDONED_AFTER_S
    try:
        with (directory / OWNER_NAME).open("r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            hostname, _, process_id = file.read().strip().rpartition(" ")
    except FileNotFoundError:  # a live run writes the owner file before anything else
        return is_expired or any(entry.name != OWNER_NAME for entry in directory.iterdir())
    except OSError:
        return False
    return is_expired or (hostname == socket.gethostname() and process_id.isdigit() and not _is_alive(int(process_id)))


def _is_alive(process_id: int) -> bool:
    try:
        os.kill(process_id, 0)
    except OSError as error:
        return not isinstance(error, ProcessLookupError)
    return True


def _lock_if_supported(descriptor: int) -> None:
    # Some network filesystems have no locks. There, `is_abandoned` cannot lock either, and nothing is removed.
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
