import os
import signal

import pytest

from wafertool.compute import runtime
from wafertool.compute.blocks import map_blocks
from wafertool.errors import WafertoolError


@pytest.mark.parametrize("threads", [1, 5])
def test_results_keep_their_order(threads):
    with runtime.using(threads=threads):
        assert list(map_blocks(abs, range(0, -100, -1), "")) == list(range(100))


def test_only_a_few_blocks_are_under_way():
    started = []
    with runtime.using(threads=2):
        results = map_blocks(started.append, range(1000), "")
        next(results)
        results.close()
    assert len(started) < 20


def test_an_error_in_a_block_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        list(map_blocks(lambda block: 1 / block, range(-3, 3), ""))


def test_past_the_threads_that_help_processes_take_over():
    offset = 7  # a closure cannot be pickled: it has to be inherited

    def work(block):
        return block + offset, os.getpid()

    for threads, is_forked in (2, False), (3, True):
        with runtime.using(threads=threads):
            results, processes = zip(*map_blocks(work, range(500), "", threads_help=2), strict=True)
        assert (results, os.getpid() not in processes) == (tuple(range(7, 507)), is_forked)


def test_a_killed_process_is_an_error():
    with runtime.using(threads=2), pytest.raises(WafertoolError, match="was killed"):
        list(
            map_blocks(
                lambda block: block == 20 and os.kill(os.getpid(), signal.SIGKILL), range(50), "", threads_help=1
            )
        )
