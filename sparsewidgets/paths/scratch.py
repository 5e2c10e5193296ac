"""Temporary folders that go with their owner. A restart may kill a kernel, so the next process clears up after it."""

import shutil
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path

_PREFIX, _LOCK = "sparsewidgets-scratch-", ".lock"
_SECONDS_TO_LOCK = 60


class Scratch:
    """It holds a lock in its folder, which the system releases however the process ends."""

    def __init__(self) -> None:
        from filelock import FileLock

        for lock in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_LOCK}"):
            with suppress(OSError, NotImplementedError):  # filelock's Timeout is an OSError: the owner is alive
                if time.time() - lock.parent.stat().st_mtime > _SECONDS_TO_LOCK:
                    with FileLock(lock, timeout=0):
                        shutil.rmtree(lock.parent)
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._lock = FileLock(self.folder / _LOCK, thread_local=False)
        with suppress(OSError, NotImplementedError):  # without locks no folder is taken for abandoned
            self._lock.acquire()
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
