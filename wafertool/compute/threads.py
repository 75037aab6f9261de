"""Thread pools, and the thread counts of native libraries."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache

from threadpoolctl import ThreadpoolController

from wafertool.compute import runtime

# Each library reads its variable once, when it is loaded or first used.
THREAD_COUNT_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "TIFFFILE_NUM_THREADS",
)


@contextmanager
def thread_pool(threads: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a pool whose workers each use one core and inherit the caller's runtime."""
    settings = runtime.current().for_workers(threads)
    pool, restore = ThreadPoolExecutor(threads, initializer=_start_thread, initargs=(settings,)), use_one_thread()
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        restore.close()


def _start_thread(settings: runtime.Runtime) -> None:
    runtime.set_current(settings)  # a new thread does not inherit context variables
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # its linear algebra keeps a count for each thread


def use_one_thread() -> ExitStack:
    """Libraries' own pools would oversubscribe the cores, and change sums. Closing the result undoes this."""
    return use_threads(1)


def use_threads(count: int | None = None) -> ExitStack:
    """Size the pools of the libraries that are loaded: by default, to the runtime's `thread_budget`."""
    count = count or runtime.current().thread_budget
    restore = ExitStack()
    for name, getter, setter in (
        ("torch", "get_num_threads", "set_num_threads"),
        ("cv2", "getNumThreads", "setNumThreads"),
    ):
        if library := sys.modules.get(name):  # a command that has no use for it should not pay for its import
            restore.callback(getattr(library, setter), getattr(library, getter)())
            getattr(library, setter)(count)
    restore.enter_context(_find_native_pools(len(sys.modules) // 50).limit(limits=count))
    return restore


@contextmanager
def limit_process_threads(count: int) -> Iterator[None]:
    """Limit native libraries to `count` threads, including those that are imported inside the block."""
    with use_threads(count) as restore:
        for name in THREAD_COUNT_VARIABLES:
            if name in os.environ:
                restore.callback(os.environ.__setitem__, name, os.environ[name])
            else:
                restore.callback(os.environ.pop, name, None)
            os.environ[name] = str(count)
        yield


@lru_cache(maxsize=1)
def _find_native_pools(import_generation: int) -> ThreadpoolController:
    """The search is slow, so it is repeated only when `import_generation` changes."""
    return ThreadpoolController()
