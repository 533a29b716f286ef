"""The thread pool. Kernels are serial and release the GIL; Numba's own pools survive neither fork nor nesting."""

import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from numbers import Integral

import joblib

from fastbayes._runtime.sizes import MOST_PER_CALL, spans

MAX_THREADS = 1024

_chosen: int | None = None
_alone = ContextVar("alone", default=False)
_interrupted: ContextVar[list[bool]] = ContextVar("interrupted", default=[])  # noqa: B039


def set_num_threads(n: int | None) -> None:
    """Set how many threads one call may use, for the whole process. Results do not depend on it, bit for bit.

    Parameters
    ----------
    n : int or None
        From 1 to 1024. None restores the default.

    Examples
    --------
    >>> fb.set_num_threads(1)
    >>> fb.get_num_threads()
    1
    >>> fb.set_num_threads(None)
    """
    global _chosen
    if n is not None and (isinstance(n, bool) or not isinstance(n, Integral) or not 1 <= n <= MAX_THREADS):
        raise ValueError(f"n must be a whole number from 1 to {MAX_THREADS}, or None for the default; got {n!r}.")
    _chosen = None if n is None else int(n)


def get_num_threads() -> int:
    """How many threads one call may use.

    The default is the least of the CPUs that this process may run on, its container's quota and `OMP_NUM_THREADS`.

    Returns
    -------
    int

    Examples
    --------
    >>> fb.get_num_threads() >= 1
    True
    """
    return 1 if _alone.get() else _chosen or _default_count()


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep this thread's calls to itself, as when something else already runs one on every core."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def run_tasks(task: Callable[[int], None], count: int, most_threads: int = MAX_THREADS) -> None:
    """Call task(0), ..., task(count - 1) on the calling thread and the pool. The earliest task's error is raised."""
    threads = min(count, most_threads, get_num_threads())
    if threads <= 1:
        for index in range(count):
            task(index)
        return
    tickets = itertools.count()
    errors: dict[int, Exception] = {}
    interrupted = list[bool]()

    def help_out() -> None:
        _interrupted.set(interrupted)
        drain()

    def drain() -> None:
        while not (errors or interrupted) and (index := next(tickets)) < count:
            try:
                task(index)
            except Exception as error:
                errors[index] = error

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # at interpreter exit, or out of threads, the caller works alone
            for _ in range(threads - 1):
                helpers.append(_pool(max(get_num_threads() - 1, 1)).submit(help_out))
        drain()
    except BaseException:
        interrupted.append(True)
        raise
    finally:
        wait([helper for helper in helpers if not helper.cancel()])
    if errors:
        raise errors[min(errors)]


def short_spans(count: int, cost: int) -> Iterator[slice]:
    """Spans of items that each cost so many multiply-adds, for work whose cost shows only in the middle of a task.

    Ctrl-C ends them, on the pool's threads too.
    """
    for span in spans(count, max(MOST_PER_CALL // max(cost, 1), 1)):
        if _interrupted.get():
            raise KeyboardInterrupt
        yield span


@cache
def _default_count() -> int:
    available = int(joblib.cpu_count())
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(available, int(outermost) or available) if outermost.isdecimal() else available


@lru_cache(maxsize=1)
def _pool(workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, thread_name_prefix="fastbayes")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_default_count.cache_clear)
