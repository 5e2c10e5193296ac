"""How slow core work reports its progress, and how a widget cancels it."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

from . import turns

# Called with what is being done and the share that is done. An empty label only asks whether to go on.
Listener = Callable[[str, float | None], None]

_listener: ContextVar[Listener | None] = ContextVar("sparsewidgets_progress", default=None)


class Cancelled(BaseException):
    """Raised by a listener to stop the work. Like KeyboardInterrupt, it passes through `except Exception`."""


def listener() -> Listener | None:
    """The listener of this thread, for work that reports from threads of its own."""
    return _listener.get()


def report(label: str, done: float | None = None) -> None:
    """Say what is being done, and the share of it that is done. The work may be cancelled here."""
    if listen := listener():
        with turns.waiting():  # a listener may pause the work
            listen(label, done)


def check() -> None:
    """A place where the work may be cancelled, with nothing new to report."""
    report("")


@contextmanager
def quietly() -> Iterator[None]:
    """For a small part of larger work: it can still be cancelled, but its own progress is not shown."""
    outer = listener()
    with listening(lambda label, done: outer("", None) if outer else None):
        yield


@contextmanager
def stage(number: int, count: int) -> Iterator[None]:
    """For one of several stages of about equal length, counted from 0: its progress is reported as the whole's."""
    outer = listener()
    with listening(outer and (lambda label, done: outer(label, None if done is None else (number + done) / count))):
        yield


def without_listener() -> AbstractContextManager[None]:
    """The work inside reports to nobody, and cannot be paused or cancelled."""
    return listening(None)


@contextmanager
def listening(listen: Listener | None) -> Iterator[None]:
    token = _listener.set(listen)
    try:
        yield
    finally:
        _listener.reset(token)


T = TypeVar("T")

_POLL_SECONDS = 0.05


def cancellable(call: Callable[[], T]) -> T:
    """Make a call that does not come back to ask, such as a download, in a way that can be cancelled.

    Under a listener the call runs on a thread, and a cancelled caller leaves at once.
    The call itself stops at its next report. One that reports only from other threads runs on to its end.
    """
    if listener() is None:
        return call()
    outcome: Future[T] = Future()
    latest: tuple[str, float | None] = ("", None)
    abandoned = threading.Event()

    def listen(label: str, done: float | None) -> None:
        nonlocal latest
        latest = label, done
        if abandoned.is_set() and threading.current_thread() is worker:
            raise Cancelled

    def work() -> None:
        try:
            with listening(listen):
                outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    worker = threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True)
    worker.start()
    try:
        while not outcome.done():
            wait([outcome], _POLL_SECONDS)
            report(*latest)
    finally:
        abandoned.set()
    return outcome.result()
