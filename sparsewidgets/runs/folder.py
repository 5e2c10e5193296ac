"""A log folder: its runs, their event files, and one series per tag with restarts resolved."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import progress
from ..errors import Error
from ..numerics.arrays import Floats, Ints
from ..paths import PathLike, local_path
from . import extra
from .event_file import EventFile, Key, Kind, Session


@dataclass(frozen=True)
class Series:
    """One tag's records, in the order written. `values` are floats, `decoding.Buckets` or strings."""

    steps: Ints
    times: Floats
    values: NDArray[Any]


class LogFolder:
    """`path` is a folder, or one event file. Runs are named as in TensorBoard: by their folder, and "." for the top.

    With `awaited`, the folder may be empty or missing, for runs that are still to be written.
    """

    def __init__(self, path: PathLike, *, awaited: bool = False) -> None:
        extra.require()
        self.path = local_path(path).absolute()  # the working directory may change
        self._runs: dict[str, dict[Path, EventFile]] = {}
        self._plugins: dict[str, dict[str, str]] = {}
        self._unlisted: list[str] = []
        self.version = 0  # rises with every change, even in a refresh that is cancelled half-way
        exists = os.path.exists(self.path)  # noqa: PTH110 - Path.exists raises where a parent cannot be searched
        if not exists and not awaited:
            raise Error(f"There is no folder {str(self.path)!r}. Pass the one that you give to tensorboard --logdir.")
        self.refresh()
        if not self._runs and (not awaited or self.path.is_file()):
            raise Error(
                " ".join([*self._unlisted, f"There are no TensorBoard event files (*tfevents*) in {str(self.path)!r}."])
                + " Pass the folder that you give to tensorboard --logdir."
            )

    @property
    def name(self) -> str:
        return self.path.resolve().name or str(self.path)

    @property
    def runs(self) -> list[str]:
        return list(self._runs)

    def refresh(self) -> None:
        """Read what was written since the last time."""
        runs: dict[str, dict[Path, EventFile]] = {}
        unread, done = 1, 0
        unlisted: list[str] = []
        for run, path, size in sorted(self._find(unlisted)):
            file = self._runs.get(run, {}).get(path) or EventFile(path, self._plugins.setdefault(run, {}))
            runs.setdefault(run, {})[path] = file
            unread += max(0, size - file.offset)
        self.version += (runs, unlisted) != (self._runs, self._unlisted)
        self._runs, self._unlisted = runs, unlisted

        def advanced(count: int) -> None:
            nonlocal done
            done += count
            self.version += 1
            progress.report("Reading events", min(1, done / unread))

        for files in runs.values():
            for file in files.values():
                changed = file.read(advanced)
                self.version += changed

    def has_changed(self) -> bool:
        """Whether `refresh` would find something. This reads no events."""
        known = {path: file for files in self._runs.values() for path, file in files.items()}
        found = {path for _, path, _ in self._find([])}
        return found != known.keys() or any(file.has_changed() for file in known.values())

    def problems(self, *, live: bool = False) -> list[str]:
        named = [
            (Path(run, path.name).as_posix(), file) for run in self._runs for path, file in self._runs[run].items()
        ]
        return self._unlisted + [problem for name, file in named for problem in file.problems(name, live=live)]

    def tags(self, run: str, kind: Kind) -> list[str]:
        return sorted({tag for session in self._sessions(run) for own, tag in session.columns if own == kind})

    def counts(self, run: str) -> Counter[Key]:
        """How many records were read under each tag, superseded ones too."""
        found = Counter[Key]()
        for session in self._sessions(run):
            found.update({key: len(column.steps) for key, column in session.columns.items()})
        return found

    def last_written(self, run: str) -> tuple[float, int] | None:
        """When the run was last written to, and the furthest step that a tag had reached in that session."""
        for session in reversed(self._sessions(run)):
            if columns := session.columns.values():
                return max(column.times[-1] for column in columns), max(column.steps[-1] for column in columns)
        return None

    def last_began(self, run: str) -> float:
        """When the run was last started or restarted, or 0 if its files are still empty."""
        sessions = self._sessions(run)
        return sessions[-1].began if sessions else 0

    def superseded(self, run: str) -> int:
        """How many of the run's records were replaced, because a restart went through their steps again."""
        if len(self._sessions(run)) < 2:
            return 0
        return sum(count - len(self.series(run, *key).steps) for key, count in self.counts(run).items())

    def series(self, run: str, kind: Kind, tag: str, *, superseded: bool = False) -> Series:
        """One tag's records. `superseded` includes those from steps that the run went through again after a restart."""
        key: Key = (kind, tag)
        dtype = float if kind == "scalars" else object
        parts = [Series(np.empty(0, np.int64), np.empty(0), np.empty(0, dtype))]
        for session in self._sessions(run):
            column = session.columns.get(key)
            if not superseded and session.restarts_at is not None:
                parts = [_before(part, session.restarts_at, session.began) for part in parts]
            if column is None:
                continue
            if not superseded:
                parts = [_before(part, column.steps[0], column.times[0]) for part in parts]
            values = np.array(column.values) if dtype is float else np.fromiter(column.values, object)
            parts.append(Series(np.array(column.steps), np.array(column.times), values))
        return Series(*(np.concatenate([getattr(part, name) for part in parts]) for name in Series.__annotations__))

    def _sessions(self, run: str) -> list[Session]:
        files = [file for file in self._runs.get(run, {}).values() if file.sessions]
        return [session for file in sorted(files, key=lambda file: file.sessions[0].began) for session in file.sessions]

    def _find(self, unlisted: list[str]) -> Iterator[tuple[str, Path, int]]:
        """`unlisted` gets a sentence for each folder that is there but cannot be searched."""

        def note(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                unlisted.append(f"Cannot look into {error.filename}: {error.strerror}.")

        if os.path.isfile(self.path):  # noqa: PTH113 - as for `exists`
            yield from _event_files(".", [self.path])
            return
        visited = set()
        for name, inner, files in os.walk(self.path, onerror=note, followlinks=True):
            progress.report("Looking for runs", 0)
            folder, real = Path(name), os.path.realpath(name)
            if real in visited:
                inner.clear()
                continue
            visited.add(real)
            # A run keeps its own name, and not that of a link to it such as "latest".
            inner.sort(key=lambda child, folder=folder: (os.path.islink(folder / child), child))  # type: ignore[misc]  # noqa: PTH114
            paths = [folder / file for file in files if "tfevents" in file]
            yield from _event_files(folder.relative_to(self.path).as_posix(), paths)


def _event_files(run: str, paths: list[Path]) -> Iterator[tuple[str, Path, int]]:
    for path in paths:
        try:
            if "tfevents" in path.name and not path.name.startswith("._") and path.is_file():
                yield run, path, path.stat().st_size
        except OSError:
            yield run, path, 0  # reading it will say what is wrong


def _before(part: Series, step: int, time: float) -> Series:
    """What a restart at `step` keeps. A writer that went on after `time` ran in parallel, and loses nothing."""
    if not len(part.steps) or part.times[-1] > time:
        return part
    kept = part.steps < step
    return Series(part.steps[kept], part.times[kept], part.values[kept])
