"""Cancelling a call that does not come back to ask: a stalled connection, or a download in Xet's own threads."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from .. import progress

T = TypeVar("T")

_POLL_SECONDS = 0.05


def cancellable(call: Callable[[], T]) -> T:
    """Under a listener the call runs on a thread, and a cancelled caller leaves at once.

    The call itself stops at its next report. One that reports only from other threads runs on to its end.
    """
    if progress.listener() is None:
        return call()
    outcome: Future[T] = Future()
    latest: tuple[str, float | None] = ("", None)
    abandoned = threading.Event()

    def listen(label: str, done: float | None) -> None:
        nonlocal latest
        latest = label, done
        if abandoned.is_set() and threading.current_thread() is worker:
            raise progress.Cancelled

    def work() -> None:
        try:
            with progress.listening(listen):
                outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    worker = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    worker.start()
    try:
        while not outcome.done():
            wait([outcome], _POLL_SECONDS)
            progress.report(*latest)
    finally:
        abandoned.set()
    return outcome.result()
