"""Mapping blocks over forked processes, which inherit the function and all that it holds."""

import gc
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import contextmanager
from typing import Any

from wafertool.compute import runtime
from wafertool.errors import WafertoolError

_function: Callable  # in a worker


@contextmanager
def forked_submitter(function: Callable, processes: int) -> Iterator[Callable[..., Future]]:
    settings = runtime.current().for_workers(processes)
    pool = ProcessPoolExecutor(processes, multiprocessing.get_context("fork"), _start, (function, settings))
    try:
        yield lambda block: pool.submit(_call, block)
    except BrokenProcessPool:
        raise WafertoolError("A worker process was killed, perhaps for lack of memory. Pass fewer --threads.") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _start(function: Callable, settings: runtime.Runtime) -> None:
    """A worker leaves Ctrl-C to its parent, and ends when that does, however it does."""

    def wait() -> None:
        multiprocessing.parent_process().join()  # type: ignore[union-attr]
        os._exit(1)

    global _function
    _function = function
    runtime.set_current(settings)
    gc.freeze()  # the parent's garbage may hold GPU memory, which is not ours to free
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=wait, daemon=True).start()


def _call(block: Any) -> Any:
    return _function(block)
