"""Makes the folder of a new run, and writes its events. `RunWriter` and its reports write through this."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from .. import checks, turns
from ..analysis.histogram import histogram
from ..errors import Error
from . import encoding
from .embeddings import Projector
from .encoding import histogram_fields
from .records import RecordFile


class EventWriter:
    """Threads may share a writer. A record without a step goes to `step`, which moves on at a tag's second record."""

    def __init__(self, log_dir: Path, name: str | None) -> None:
        try:
            self.path = claim_run(log_dir, name)
            self._file = RecordFile(self.path)
        except OSError as error:
            cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror or error
            raise Error(f"Cannot write a run in {log_dir}: {cause}. Choose another folder or name.") from error
        self.name = self.path.relative_to(log_dir).as_posix()
        self.step = 0
        self._close_file = weakref.finalize(self, self._file.close)
        self._close_file.atexit = False  # the user's own exit handlers may still log
        self._projector = Projector(self.path)
        self._lock = turns.Lock()
        self._last_steps: dict[tuple[str, str], int] = {}
        self._inner: dict[str, EventWriter] = {}

    @property
    def is_open(self) -> bool:
        return self._close_file.alive

    def check_open(self) -> None:
        if not self.is_open:
            raise Error(f"The run {self.name!r} is closed. Make a new RunWriter.")

    def has_scalar(self, tag: str) -> bool:
        return ("scalar", tag) in self._last_steps

    def add_scalars(self, values: Mapping[str, Any], step: int | None) -> int:
        """Write the values, by tag, as one event. Returns the step that they went to."""
        fields = {encoding.storable(tag): encoding.scalar(tag, value) for tag, value in values.items()}
        return self._write("scalar", fields, step)

    def add_scalar(self, tag: str, value: Any, step: int | None) -> None:
        self._write("scalar", {checked_tag(tag): encoding.scalar(tag, value)}, step)

    def add_histogram(self, tag: str, values: Any, step: int | None, bins: int = 64) -> None:
        tag, tensor = checked_tag(tag), encoding.tensor_of(f"The histogram {tag!r}", values)
        counted = histogram(tensor, bins=bins)
        step = self._write("histogram", {tag: histogram_fields(tensor, counted)}, step)
        if counted.nans or counted.infs or self.has_scalar(f"{tag}/nans"):
            self.add_scalars({f"{tag}/nans": counted.nans, f"{tag}/infs": counted.infs}, step)

    def add_text(self, tag: str, text: str, step: int | None) -> None:
        self._write("text", {checked_tag(tag): encoding.text(text)}, step)

    def add_image(self, tag: str, image: Any, step: int | None) -> None:
        self._write("image", {checked_tag(tag): encoding.image(tag, image)}, step)

    def add_embedding(self, tag: str, vectors: Any, labels: Any, step: int | None) -> None:
        with self._lock:
            step = self._step_for("embedding", [tag := checked_tag(tag)], step)
            self._projector.add(tag, step, vectors, labels)
            self._last_steps["embedding", tag] = step

    def add_graph(self, encoded: bytes) -> None:
        with self._lock:
            self.check_open()
            self._file.write(graph_def=encoded)

    def inner(self, name: str) -> "EventWriter":
        """The run of this name inside this one. It is made at first use, and closed with this one."""
        with self._lock:
            if name not in self._inner:
                self._inner[name] = EventWriter(self.path, folder_name(name))
            return self._inner[name]

    def flush(self) -> None:
        with self._lock:
            if self.is_open:
                self._file.flush()
            for inner in self._inner.values():
                inner.flush()

    def close(self) -> None:
        with self._lock:
            try:
                self.flush()
            finally:
                self._close_file()
                for inner in self._inner.values():
                    inner.close()

    def _step_for(self, kind: str, tags: Iterable[str], step: int | None) -> int:
        self.check_open()
        if step is not None:
            return checks.whole("step", step)
        self.step += any(self._last_steps.get((kind, tag)) == self.step for tag in tags)
        return self.step

    def _write(self, kind: str, values: Mapping[str, encoding.Fields], step: int | None) -> int:
        with self._lock:
            step = self._step_for(kind, values, step)
            self._file.write(step=step, summary={"value": [{"tag": tag, **fields} for tag, fields in values.items()]})
            self._last_steps.update({(kind, tag): step for tag in values})
            return step


def checked_tag(tag: Any) -> str:
    if not isinstance(tag, str) or not tag.strip():
        raise Error(f"A tag must be a name such as 'train/loss', not {tag!r:.80}.")
    return encoding.storable(tag)


def claim_run(log_dir: Path, name: str | None) -> Path:
    """A new, empty folder for a run. A name that is taken gets a number: "name-2"."""
    wanted = log_dir.joinpath(*_parts(time.strftime("%Y-%m-%d_%H-%M-%S") if name is None else name))
    if not Path(os.path.realpath(wanted.parent)).is_relative_to(os.path.realpath(log_dir)):
        raise Error(f"The run name {name!r} leads out of the log folder through a link. Choose another name.")
    wanted.parent.mkdir(parents=True, exist_ok=True)
    numbers, folder = itertools.count(2), wanted
    while True:
        try:
            folder.mkdir()
            return folder
        except FileExistsError:
            folder = wanted.with_name(f"{wanted.name}-{next(numbers)}")


def folder_name(label: str) -> str:
    """A run name for any label, such as one from a table."""
    return re.sub(r"""[/\\:*?"<>|]""", "-", "".join(filter(str.isprintable, label))).strip(" .")[:60] or "unnamed"


def command(log_dir: Path) -> str:
    """The shell command names tensorboard by its path, because a terminal may not have this environment activated."""
    script = shutil.which("tensorboard", path=sysconfig.get_path("scripts"))
    words = [*([script] if script else [sys.executable, "-m", "tensorboard.main"]), "--logdir", str(log_dir)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _parts(name: Any) -> list[str]:
    if not isinstance(name, str):
        raise Error(f"A run name must be a string, not {name!r:.80}.")
    # Both kinds of slash divide it on every system, so that a name means the same everywhere.
    parts = [part.strip() for part in re.split(r"[/\\]", name)]
    if any(part in ("", ".", "..") for part in parts) or (os.name == "nt" and PureWindowsPath(name).drive):
        raise Error(
            f"A run name must name a folder inside the log folder, such as 'baseline' or 'sweep/1', not {name!r}."
        )
    if not name.isprintable():
        raise Error(f"The run name {name!r} has control characters. Leave them out.")
    return parts
