"""A limit on the time that idle OpenMP threads spin, which works after torch has been imported."""

import os
from concurrent.futures import ThreadPoolExecutor

import torch

PARALLEL_ELEMENTS = 1 << 20  # enough that torch fills a tensor with a team of threads


def throttle_openmp_spinning() -> object:
    """Shorten the spinning until the returned handle is released, unless `GOMP_SPINCOUNT` is set.

    Idle threads of GNU OpenMP spin for milliseconds, which makes training over ten times slower beside any other busy
    process. The runtime reads `GOMP_SPINCOUNT` only when it is loaded, but it spins just 100 times while it manages
    more threads than there are cores. So this starts a second team of threads, which then sleeps.
    """
    if "GOMP_SPINCOUNT" in os.environ or torch.get_num_threads() == 1:
        return None
    executor = ThreadPoolExecutor(1)  # its thread, and with it the team, exits when it is garbage-collected
    executor.submit(torch.ones, PARALLEL_ELEMENTS).result()
    return executor
