"""Mapping blocks over a dask.distributed cluster whose workers see the same files under the same paths."""

import asyncio
import logging
import pickle
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wafertool.compute import runtime
from wafertool.compute.threads import use_one_thread
from wafertool.compute.working_directory import share_working_directory
from wafertool.errors import WafertoolError

TIMEOUT_S = 30  # for the scheduler to respond, and for a cluster without workers to get one
POLL_INTERVAL_S = 1.0


@contextmanager
def connect(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise WafertoolError(
            '--scheduler needs dask.distributed. Install wafertool with its "cluster" extra.'
        ) from None
    with ExitStack() as cleanup:
        # The client logs tracebacks of the failures that this module reports as errors.
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            cleanup.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            client = Client(address, timeout=TIMEOUT_S, set_as_default=False)
            cleanup.callback(_close_client, client)
            client.wait_for_workers(1, timeout=TIMEOUT_S)
        except (OSError, ValueError) as error:
            raise WafertoolError(
                f"{address}: no Dask scheduler with a worker answers there ({error}). Check --scheduler."
            ) from None
        yield client


@contextmanager
def cluster_submitter(function: Callable, client: Any) -> Iterator[tuple[Callable[..., Any], int]]:
    """Yield a function that submits one block and returns an object with `result()`, and the cluster's threads."""
    # Dask runs one task a thread, so each gets a budget of one thread.
    context = _TaskContext(runtime.current().for_workers(runtime.current().threads), Path.cwd())
    with _translate_connection_errors(client):
        thread_count = _count_threads(client)
        # The function holds a layout or a model, so it is sent once. As a task, unlike scattered data, it is
        # rebuilt when the worker that held it dies.
        shared = client.submit(_load_function, context, pickle.dumps(function), key=f"function-{uuid.uuid4().hex}")
    submitted: list[Any] = []

    def submit(block: Any) -> _Task:
        with _translate_connection_errors(client):
            future = client.submit(_call_function, context, shared, block, pure=False)
        submitted[:] = [*(pending for pending in submitted if not pending.done()), future]
        return _Task(client, future)

    try:
        yield submit, max(1, thread_count)
    finally:
        with suppress(WafertoolError), _translate_connection_errors(client):
            client.cancel([*submitted, shared])


@dataclass(frozen=True)
class _TaskContext:
    settings: runtime.Runtime
    working_directory: Path


@dataclass(frozen=True)
class _Task:
    client: Any
    future: Any

    def result(self) -> Any:
        """Unlike Dask's own method, this fails if the cluster has no worker for `TIMEOUT_S`."""
        from distributed import KilledWorker

        async def fetch_result() -> Any:
            return await self.future

        with _translate_connection_errors(self.client):
            outcome = asyncio.run_coroutine_threadsafe(fetch_result(), self.client.loop.asyncio_loop)
            try:
                _wait_for_outcome(self.client, outcome)
            finally:
                outcome.cancel()
            if self.future.status != "error":
                return outcome.result()
        try:
            return outcome.result()  # raises the task's own exception
        except KilledWorker:
            raise WafertoolError(
                "--scheduler: several workers died on the same block, perhaps for lack of memory. "
                "Give each worker more memory or fewer threads."
            ) from None
        except ImportError as error:
            raise WafertoolError(f"--scheduler: {error} on a worker. Install this wafertool version there.") from None


def _wait_for_outcome(client: Any, outcome: futures.Future) -> None:
    deadline = time.monotonic() + TIMEOUT_S
    while not futures.wait([outcome], POLL_INTERVAL_S).done and not outcome.cancelled():
        if _count_threads(client):
            deadline = time.monotonic() + TIMEOUT_S
        elif time.monotonic() > deadline:
            raise WafertoolError(
                f"--scheduler: the cluster has had no worker for {TIMEOUT_S} s. Start a worker, and run again."
            )


def _count_threads(client: Any) -> int:
    if client.status != "running":
        raise ConnectionError
    return sum(client.nthreads(callback_timeout=TIMEOUT_S).values())


@contextmanager
def _translate_connection_errors(client: Any) -> Iterator[None]:
    message = "--scheduler: the connection to the Dask scheduler was lost. Restart the scheduler, and run again."
    if client.status != "running":
        raise WafertoolError(message)
    try:
        yield
    except Exception as error:
        # A closed client raises exceptions of many types.
        if isinstance(error, OSError | futures.CancelledError) or client.status != "running":
            raise WafertoolError(message) from None
        raise


def _close_client(client: Any) -> None:
    with suppress(OSError):  # an unreachable scheduler must not replace the run's own outcome
        client.close(timeout=5)


@contextmanager
def _enter_task(context: _TaskContext) -> Iterator[None]:
    with share_working_directory(context.working_directory), runtime.using(**vars(context.settings)):
        yield


def _load_function(context: _TaskContext, pickled_function: bytes) -> Callable:
    runtime.keep_freed_memory()
    with _enter_task(context):
        return pickle.loads(pickled_function)  # from this run's own client, as all of Dask's tasks are


def _call_function(context: _TaskContext, function: Callable, block: Any) -> Any:
    use_one_thread()
    with _enter_task(context):
        return function(block)
