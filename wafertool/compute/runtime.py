"""Where work runs and who hears of it. The defaults are silent, local and use every core."""

import ctypes
import platform
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

# Opens a progress bar with a label and a total, and gives the function that advances it by one.
Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]


def available_cores() -> int:
    """Return the number of cores that the CPU affinity and a container's CPU quota allow."""
    from joblib import cpu_count  # imports numpy, which `--help` should not wait for

    return cpu_count()


def no_progress(label: str, total: int) -> AbstractContextManager[Callable[[], None]]:
    return nullcontext(lambda: None)


@dataclass(frozen=True)
class Runtime:
    threads: int = field(default_factory=available_cores)
    device: str = "auto"
    block_px: int = 512  # a multiple of 512, the chunk of an artifact, so that no two workers write one chunk
    progress: Progress = no_progress
    cluster: Any = None  # a dask.distributed client, to map blocks over instead of threads
    concurrent_workers: int = 1  # inside a worker: the number of workers that share `threads`

    @property
    def thread_budget(self) -> int:
        """The number of threads that the caller may use, so that nested pools stay within `threads` together."""
        return max(1, self.threads // self.concurrent_workers)

    def for_workers(self, count: int) -> "Runtime":
        """Return the runtime of each of `count` workers. They report no progress and run nested work locally."""
        return replace(self, progress=no_progress, cluster=None, concurrent_workers=self.concurrent_workers * count)


_current: ContextVar[Runtime] = ContextVar("runtime")


def current() -> Runtime:
    return _current.get(None) or Runtime()


def set_current(settings: Runtime) -> None:
    """Set the runtime for the rest of the calling worker thread's life."""
    _current.set(settings)


@contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Change fields of the `Runtime` for the calls inside, as in `with using(threads=4, device="cuda"):`."""
    token = _current.set(replace(current(), **changes))
    try:
        yield
    finally:
        _current.reset(token)


def keep_freed_memory() -> None:
    """Have glibc reuse block-sized arrays. By default it unmaps each, and page faults cost more than the sums."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 32 << 20)
        mallopt(trim_threshold, 256 << 20)
        mallopt(top_pad, 64 << 20)
