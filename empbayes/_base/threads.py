"""Spread blocks over the CPU cores, with the libraries' own threads held to one.

Torch's and BLAS's threads spin while they wait, and slow down many times over when another process
holds a core. Threads over blocks do not.
"""

import ctypes
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import copy_context
from functools import cache, partial

import scipy.linalg  # noqa: F401  # loads SciPy's BLAS, so that the controller sees it
import torch
from threadpoolctl import ThreadpoolController

from empbayes._base.cores import allowed_cores, usable_cores

AHEAD = 4  # blocks a thread may be ahead of the reader: enough to ride out a slow block


class _Caller(threading.local):
    """Each calling thread has its own count and pool, so that fits at once do not wait for each other."""

    threads: int | None = None
    is_worker = False
    pool: tuple[object, ThreadPoolExecutor] | None = None  # what the pool was made for, and the pool


_CALLER = _Caller()


@cache
def _libraries(api: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=api)


@cache
def _mkl_setter() -> Callable[[int], int] | None:
    """MKL is linked into torch, out of threadpoolctl's sight. This swaps the calling thread's count."""
    return getattr(ctypes.CDLL(torch._C.__file__), "MKL_Set_Num_Threads_Local", None)


def _limit_torch() -> ExitStack:
    torch.get_num_threads()  # sets up this thread's OpenMP state, which would otherwise undo the limit
    stack = ExitStack()
    stack.enter_context(_libraries("openmp").limit(limits=1))
    if set_mkl_threads := _mkl_setter():
        stack.callback(set_mkl_threads, set_mkl_threads(1))
    return stack


@cache
def _keeper(process: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1, "empbayes-blas")


def _submitted[Result](pool: ThreadPoolExecutor, work: Callable[[], Result]) -> Future[Result]:
    """Pools take no work once the main thread has returned. A thread that outlives it does its own."""
    try:
        return pool.submit(work)
    except RuntimeError:
        done: Future[Result] = Future()
        done.set_result(work())
        return done


class _BlasLimit:
    """BLAS's thread count is global, so overlapping fits share one limit and the last one lifts it.

    Only the thread that set OpenBLAS's limit may lift it, so one thread of our own does both.
    """

    def __init__(self) -> None:
        self._lock, self._holders, self._stack = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._holders == 0:
                self._keep(lambda: self._stack.enter_context(_libraries("blas").limit(limits=1)))
            self._holders += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._holders -= 1
            if self._holders == 0:
                self._keep(self._stack.close)

    @staticmethod
    def _keep(change: Callable[[], object]) -> None:
        _submitted(_keeper(os.getpid()), change).result()


_BLAS_LIMIT = _BlasLimit()


@contextmanager
def single_threaded_libraries(
    threads: int | None = None, device: str | torch.device = "cpu"
) -> Iterator[None]:
    """Within it, `in_parallel` uses at most `threads`: by default the enclosing count, or every usable core.

    A device other than the CPU has one queue of work, so one thread feeds it.
    """
    outer = _CALLER.threads
    if torch.device(device).type != "cpu":
        threads = 1
    _CALLER.threads = thread_count() if threads is None else min(int(threads), usable_cores())
    try:
        # Inference mode belongs to one thread, and the others could not write to the tensors made under it.
        with _BLAS_LIMIT, _limit_torch(), torch.inference_mode(False), _host_by_default():
            yield
    finally:
        _CALLER.threads = outer


def _host_by_default() -> AbstractContextManager[object]:
    """Work goes to a device only by name. The context slows each call, so it is used only where needed."""
    return nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")


def thread_count() -> int:
    """How many threads `in_parallel` would use here."""
    return 1 if _CALLER.is_worker else _CALLER.threads or usable_cores()


def in_parallel[Result](work: Callable[[int], Result], count: int) -> Iterator[Result]:
    """`work(0)`, `work(1)`, ... in order, so that sums do not depend on the threads' timing."""
    if count <= 1 or _CALLER.is_worker or (threads := thread_count()) == 1:
        return map(work, range(count))
    return _in_order(_pool(threads), work, count, AHEAD * threads)


def _in_order[Result](
    pool: ThreadPoolExecutor, work: Callable[[int], Result], count: int, ahead: int
) -> Iterator[Result]:
    pending: deque[Future[Result]] = deque()
    try:
        for index in range(count):
            task = partial(copy_context().run, work, index)  # the context holds NumPy's errstate
            pending.append(_submitted(pool, task))
            if len(pending) == ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _pool(threads: int) -> ThreadPoolExecutor:
    """Threads keep the affinity that they began with, and a forked child inherits none of them.

    So the pool is rebuilt when either changes. Dropping the old pool ends its threads.
    """
    purpose = os.getpid(), allowed_cores(), threads
    if _CALLER.pool is None or _CALLER.pool[0] != purpose:
        _CALLER.pool = purpose, ThreadPoolExecutor(threads, "empbayes", initializer=_start_worker)
    return _CALLER.pool[1]


def _start_worker() -> None:
    _CALLER.is_worker = True
    _limit_torch()
