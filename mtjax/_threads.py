"""Keeping BLAS to one thread on small matrices, where its idle threads spin and slow XLA's."""

import contextlib
import functools
import threading
from collections.abc import Iterator

import threadpoolctl

_SMALL = 2**20
# The limit holds for the whole process, so only its first holder sets it and lifts it.
_HELD = threading.Lock()


@functools.cache
def _pools() -> threadpoolctl.ThreadpoolController:
    """Finding them takes milliseconds."""
    import scipy.linalg  # noqa: F401 (it loads the BLAS that XLA calls too)

    return threadpoolctl.ThreadpoolController()


@contextlib.contextmanager
def threads_for(entries: int) -> Iterator[None]:
    """For work on matrices of so many entries, which must have ended when the block does."""
    with contextlib.ExitStack() as stack:
        if entries <= _SMALL and _HELD.acquire(blocking=False):
            stack.callback(_HELD.release)
            stack.enter_context(_pools().limit(limits=1, user_api="blas"))
        yield
