"""The one mapper that all work on large images goes through."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from wafertool.compute import runtime
from wafertool.compute.threads import thread_pool, use_one_thread, use_threads
from wafertool.geometry.windows import Window

__all__ = ["FEW", "blocks_of", "map_blocks", "run_blocks", "thread_pool", "use_one_thread", "use_threads"]

RUN_BLOCKS = 16
FEW = 4  # the threads that help with numpy on pictures


def blocks_of(window: Window) -> list[Window]:
    return window.blocks(runtime.current().block_px)


def map_blocks[Item, Result](
    function: Callable[[Item], Result], blocks: Sequence[Item], label: str, *, threads_help: int | None = None
) -> Iterator[Result]:
    """Yield `function(block)` in order. Only a few blocks are under way at once, so memory stays bounded.

    On a cluster `function` travels to the workers: it must pickle, and may share nothing with them but files.
    Threads wait for each other while they run Python. Past the number that still help, forked processes do the work:
    these must keep off the GPU, and what they change in memory is lost.
    """
    settings = runtime.current()
    forked = threads_help and settings.thread_budget > threads_help and len(blocks) >= 4 * threads_help**2
    # Neighbouring blocks share chunks, which processes would each decode.
    size = max(1, min(RUN_BLOCKS, len(blocks) // (8 * settings.thread_budget))) if forked else 1
    runs = [blocks[start : start + size] for start in range(0, len(blocks), size)]
    with (
        _submitter(partial(_map_run, function), settings, bool(forked), len(runs)) as (submit, workers),
        settings.progress(label, len(runs)) as advance,
    ):
        pending: deque[Future] = deque()
        for count, run in enumerate(runs, 1):
            pending.append(submit(run))
            while len(pending) > (4 * workers if count < len(runs) else 0):
                yield from pending.popleft().result()
                advance()


def _map_run[Item, Result](function: Callable[[Item], Result], run: Sequence[Item]) -> list[Result]:
    return list(map(function, run))


def run_blocks[Item](function: Callable[[Item], object], blocks: Sequence[Item], label: str) -> None:
    """`map_blocks` for a function that writes its own results."""
    deque(map_blocks(function, blocks, label), maxlen=0)


@contextmanager
def _submitter(
    function: Callable, settings: runtime.Runtime, forked: bool, task_count: int
) -> Iterator[tuple[Callable[..., Future], int]]:
    if settings.cluster is not None:
        from wafertool.compute.cluster import cluster_submitter

        with cluster_submitter(function, settings.cluster) as submitter:
            yield submitter
    elif forked:
        from wafertool.compute.forks import forked_submitter

        with use_one_thread(), forked_submitter(function, settings.thread_budget) as submit:
            yield submit, settings.thread_budget
    else:
        worker_count = max(1, min(settings.thread_budget, task_count))  # few tasks leave threads to nested pools
        with thread_pool(worker_count) as pool:
            yield partial(pool.submit, function), worker_count
