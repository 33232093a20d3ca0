"""The limit on BLAS threads while sampling."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from threading import Lock
from typing import Any

from threadpoolctl import ThreadpoolController

# The limit belongs to the process, so the first of several concurrent fits sets it and the last one lifts it.
_lock = Lock()
_limit: Any = None
_users = 0


@cache
def _controller() -> ThreadpoolController:
    """Finding the loaded libraries takes as long as a small fit. NumPy's and SciPy's are loaded with this package."""
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Threads only fight over a sampler's small matrices, and their number must not change the draws."""
    global _limit, _users
    with _lock:
        if not _users:
            _limit = _controller().limit(limits=1)
            _give_up_control()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.restore_original_limits()
                _give_up_control()


def _give_up_control() -> None:
    """Let any thread set the next limit.

    From version 3.8, threadpoolctl ignores all threads but the one that set a limit, until that one leaves a ``with``
    block of limits. This block is over no library, so it changes nothing else.
    """
    with _controller().select(user_api=[]).limit():
        pass
