"""Thread-level parallelism for kernels that release the GIL."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor


def map_in_threads[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], thread_count: int
) -> Iterator[Result]:
    """Yield `function(task)` for each of `tasks`, in order.

    The threads end when the iterator is exhausted, so the process can fork afterwards.
    """
    if thread_count == 1 or len(tasks) < 2:
        yield from map(function, tasks)
        return
    with ThreadPoolExecutor(thread_count) as executor:
        yield from executor.map(function, tasks)


def get_thread_count() -> int:
    """Return torch's thread count if torch is loaded, else `OMP_NUM_THREADS` or the number of available cores."""
    get_torch_thread_count: Callable[[], int] | None = getattr(sys.modules.get("torch"), "get_num_threads", None)
    if get_torch_thread_count:
        return get_torch_thread_count()
    setting = os.environ.get("OMP_NUM_THREADS", "")
    requested_count = int(setting) if setting.isdecimal() else 0
    return requested_count or os.process_cpu_count() or 1
