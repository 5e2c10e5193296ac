"""The workers of a user's executor. All that knows Dask is here. A scheduler imports this file, and needs no torch."""

import os
import pickle
import platform
import sys
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal

from .errors import Error
from .version import __version__

#: Set within a task, which does all its work by itself.
running_on = ContextVar[Literal["thread", "worker"] | None]("sparsewidgets_running_on", default=None)


@dataclass(frozen=True)
class Workers:
    executor: Executor
    client: Any = None  # Dask's

    @classmethod
    def of(cls, executor: Any) -> "Workers":
        if isinstance(executor, Executor):
            return cls(executor)
        if (dask := sys.modules.get("distributed")) and isinstance(executor, dask.Client):
            return cls(executor.get_executor(pure=False), executor)
        raise Error(
            f"executor must be a dask.distributed.Client or a concurrent.futures.Executor, not {executor!r:.80}."
        )

    def threads(self) -> int:
        """How many tasks run at once. Only Dask tells."""
        if self.client is None:
            return os.cpu_count() or 1
        if self.client.status != "running":
            raise _failure("the Dask client is closed")
        try:
            return sum(self.client.nthreads().values())
        except OSError as error:
            raise _failure(f"the Dask scheduler does not answer ({error})") from error

    def submit(self, function: Callable[[Any], Any], item: Any) -> "Future[bytes]":
        # As bytes, or Dask would search the task for its own keys, and unpack it on the scheduler.
        task = pickle.dumps((function, item), pickle.HIGHEST_PROTOCOL)
        try:
            return self.executor.submit(run_task, task, __version__)
        except Exception as error:
            raise _failure(repr(error)) from error

    @staticmethod
    def result(future: "Future[bytes]") -> Any:
        try:
            answer = future.result()
        except Error:
            raise
        except Exception as error:
            raise _failure(repr(error)) from error
        return pickle.loads(answer)


def run_task(task: bytes, version: str) -> bytes:
    if version != __version__:
        raise Error(f"The worker on {platform.node()} has sparsewidgets {__version__}. Install {version} there.")
    function, item = pickle.loads(task)
    token = running_on.set("worker")
    try:
        return pickle.dumps(function(item), pickle.HIGHEST_PROTOCOL)
    finally:
        running_on.reset(token)


def connect(address: str) -> Any:
    """A client of the Dask scheduler at this address."""
    try:
        from distributed import Client
    except ImportError as error:
        raise Error("A scheduler needs Dask. Run: pip install distributed") from error
    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Error(f"No Dask scheduler answers at {address!r} ({error}). Start one with: dask scheduler") from error


def _failure(reason: str) -> Error:
    return Error(
        f"The executor could not do the work: {reason:.300}. Check that its workers are running and have "
        "sparsewidgets installed, or load the model without executor=."
    )
