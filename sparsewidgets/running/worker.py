"""The process for work that would disturb a running cell, such as an ONNX export.

torch's exporter patches `nn.Module` for the whole process while it traces, which would break a cell that runs
meanwhile. A process can also be stopped at once. It stays for a while, since starting one takes seconds.
"""

import functools
import io
import logging
import signal
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TypeVar

from .. import progress, turns
from ..errors import Error

T = TypeVar("T")

_IDLE_SECONDS, _MAX_GROWTH_BYTES = 300, 1_500_000_000
_lock = turns.Lock()


@functools.cache
def _executor() -> Any:
    # Unlike the standard library's, it takes classes that were defined in a notebook, and reruns no script.
    from loky import ProcessPoolExecutor

    # Ctrl+C reaches the whole group of processes, and it is for this one to decide what stops.
    deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    # By default loky takes a growth of 300 MB for a leak, and would start a new process after every real export.
    limit = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(_MAX_GROWTH_BYTES)}
    return ProcessPoolExecutor(max_workers=1, timeout=_IDLE_SECONDS, env=limit, **deaf)


def in_worker(work: Callable[..., T], *arguments: Any) -> T:
    with _lock:
        try:
            future: Future[T] = _executor().submit(work, *arguments)
            while not future.done():
                progress.check()
                with turns.waiting():
                    wait([future], 0.1)
            return future.result()
        except Error as error:
            raise Error(str(error)) from None
        except BaseException as error:
            _executor().shutdown(kill_workers=True)
            _executor.cache_clear()
            if not isinstance(error, Exception):
                raise
            cause = str(error.__cause__ or error).strip().strip('"').strip().rpartition("\n")[2]
            raise Error(f"it could not be handed to the worker process, or that process died ({cause:.300})") from error


@contextmanager
def silenced(failure: str) -> Iterator[None]:
    """Drop the libraries' output in the worker process, and turn what they raise into one sentence."""
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    except Exception as error:  # the first cause says most, and the exporter's own wrapper is pages of advice
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise Error(f"{failure} ({type(cause).__name__}: {str(cause).strip().partition(chr(10))[0]:.300})") from None
