"""The process that ONNX exports are made in.

torch's exporter patches `nn.Module` for the whole process while it traces, which would break a cell that runs
meanwhile. A process can also be stopped at once. It stays for a while, since starting one takes seconds.
"""

import functools
import signal
from collections.abc import Callable
from concurrent.futures import wait
from typing import Any

from ... import progress, turns
from ...errors import Error

_IDLE_SECONDS = 300
_lock = turns.Lock()


@functools.cache
def _executor() -> Any:
    # Unlike the standard library's, it takes classes that were defined in a notebook, and reruns no script.
    from loky import ProcessPoolExecutor

    # Ctrl+C reaches the whole group of processes, and it is for this one to decide what stops.
    deaf = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
    return ProcessPoolExecutor(max_workers=1, timeout=_IDLE_SECONDS, **deaf)


def in_worker(work: Callable[..., None], *arguments: Any) -> None:
    with _lock:
        try:
            future = _executor().submit(work, *arguments)
            while not future.done():
                progress.check()
                with turns.waiting():
                    wait([future], 0.1)
            future.result()
        except Error as error:
            raise Error(str(error)) from None
        except BaseException as error:
            _executor().shutdown(kill_workers=True)
            _executor.cache_clear()
            if not isinstance(error, Exception):
                raise
            cause = str(error.__cause__ or error).strip().strip('"').strip().rpartition("\n")[2]
            raise Error(
                f"it could not be handed to the exporting process, or that process died ({cause:.300})"
            ) from error
