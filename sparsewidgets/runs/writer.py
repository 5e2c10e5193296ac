"""`sw.RunWriter`: one TensorBoard run."""

import json
import os
import threading
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import torch

from .. import checks
from ..analysis.histogram import histogram
from ..checkpoints.loading import load
from ..errors import Error
from ..model.model import Model
from ..paths import PathLike
from . import encoding, extra, graph, location
from .buckets import histogram_fields
from .embeddings import Projector
from .records import RecordFile


class RunWriter:
    """Writes a new run under `log_dir`. If the name is taken, the run gets a numbered one: see `run_name`.

    A record without a step goes to the counter `step`. That moves on by one when the tag has already been logged there.
    """

    @checks.strict_options
    def __init__(self, log_dir: PathLike = "runs", run_name: str | None = None) -> None:
        extra.require()
        self.log_dir: Path = location.local_path(log_dir)
        try:
            self.path: Path = location.claim_run(self.log_dir, run_name)
            self._file = RecordFile(self.path)
        except OSError as error:
            cause = "a file is in the way" if isinstance(error, FileExistsError) else error.strerror or error
            raise Error(f"Cannot write a run in {self.log_dir}: {cause}. Choose another folder or name.") from error
        self._close_file = weakref.finalize(self, self._file.close)
        self._close_file.atexit = False  # the user's own exit handlers may still log
        self._projector = Projector(self.path)
        self._lock = threading.RLock()
        self._step = 0
        self._last_steps: dict[tuple[str, str], int] = {}
        self._inner: dict[str, RunWriter] = {}

    @property
    def run_name(self) -> str:
        return self.path.relative_to(self.log_dir).as_posix()

    @property
    def command(self) -> str:
        """The shell command that opens the log folder in TensorBoard."""
        return location.command(self.log_dir)

    @property
    def step(self) -> int:
        return self._step

    @step.setter
    def step(self, value: int) -> None:
        self._step = checks.whole("step", value)

    @checks.strict_options
    def add_scalar(self, tag: str, value: Any, step: int | None = None) -> None:
        """One number, NaN and infinite included. TensorBoard keeps it as float32."""
        self._write("scalar", {_tag(tag): encoding.scalar(tag, value)}, step)

    @checks.strict_options
    def add_scalars(self, main: str, values: Mapping[str, Any], step: int | None = None) -> None:
        """Each value as the scalar `main/key`, in this run."""
        if not isinstance(values, Mapping):
            raise Error(f"add_scalars takes a dict of names and numbers, not {values!r:.80}.")
        tagged = {_tag(f"{_tag(main)}/{key}"): value for key, value in values.items()}
        self._write("scalar", {tag: encoding.scalar(tag, value) for tag, value in tagged.items()}, step)

    @checks.strict_options
    def add_histogram(self, tag: str, values: Any, step: int | None = None, *, bins: int = 64) -> None:
        """The finite values. Once there are others, the scalars `tag/nans` and `tag/infs` count them."""
        tag, tensor = _tag(tag), encoding.tensor_of(f"The histogram {tag!r}", values)
        counted = histogram(tensor, bins=bins)
        step = self._write("histogram", {tag: histogram_fields(tensor, counted)}, step)
        if counted.nans or counted.infs or ("scalar", f"{tag}/nans") in self._last_steps:
            self.add_scalars(tag, {"nans": counted.nans, "infs": counted.infs}, step)

    @checks.strict_options
    def add_text(self, tag: str, text: str, step: int | None = None) -> None:
        """Shown as it is, never as Markdown or HTML."""
        if not isinstance(text, str):
            raise Error(f"The text {tag!r} must be a string, not a {type(text).__name__}. Pass str(...) of it.")
        self._write("text", {_tag(tag): encoding.text(text)}, step)

    @checks.strict_options
    def add_image(self, tag: str, image: Any, step: int | None = None) -> None:
        """Height × width, with 1, 3 or 4 channels first or last if any. In a mask, True is white."""
        self._write("image", {_tag(tag): encoding.image(tag, image)}, step)

    @checks.strict_options
    def add_embedding(self, tag: str, vectors: Any, labels: Any = None, step: int | None = None) -> None:
        """A row per point, for the projector. `labels` has one label per point, or is a dict or table of such lists."""
        with self._lock:
            step = self._step_for("embedding", [tag := _tag(tag)], step)
            self._projector.add(tag, step, vectors, labels)
            self._last_steps["embedding", tag] = step

    @checks.strict_options
    def add_graph(self, source: Any, data: Any = None, *, metadata: Mapping[str, Any] | None = None) -> None:
        """The graph of a model on a batch, or of a list of dicts with name, op, inputs, outputs and attributes.

        `metadata` becomes the text `graph/metadata`, as JSON.
        """
        from .tracing import trace

        self._check_open()
        described = None if metadata is None else _as_json(metadata)
        if isinstance(source, torch.nn.Module | Model | Mapping | str | os.PathLike):
            if data is None:
                raise Error("The graph of a model needs a batch to run: add_graph(module, batch). Nodes go in a list.")
            nodes = trace(load(source), data)
        elif isinstance(source, Iterable) and data is None:
            nodes = graph.checked_nodes(source)
        else:
            raise Error(f"add_graph takes a module and a batch, or a list of nodes alone, not {source!r:.80}.")
        encoded = graph.graph_bytes(nodes)
        with self._lock:
            self._check_open()
            self._file.write(graph_def=encoded)
        if described is not None:
            self.add_text("graph/metadata", described, self.step)

    @checks.strict_options
    def log(self, value: Any, step: int | None = None, *, prefix: str | None = None) -> None:
        """A model's summary and histograms, a summary alone, a plan, a scaler history or a training history.

        `prefix` is put before each tag, to keep two of a kind apart.
        """
        from .reports import report

        self._check_open()
        report(self, value, step, "" if prefix is None else f"{_tag(prefix)}/")

    def flush(self) -> None:
        """Wait until the disk has everything. Other programs can read each record as soon as it is added."""
        with self._lock:
            if self._close_file.alive:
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<RunWriter {self.run_name!r}{'' if self._close_file.alive else ', closed'}: {self.command}>"

    def _inner_run(self, name: str) -> "RunWriter":
        with self._lock:
            if name not in self._inner:
                self._inner[name] = RunWriter(self.path, location.folder_name(name))
            return self._inner[name]

    def _check_open(self) -> None:
        if not self._close_file.alive:
            raise Error(f"The run {self.run_name!r} is closed. Make a new RunWriter.")

    def _step_for(self, kind: str, tags: Iterable[str], step: int | None) -> int:
        self._check_open()
        if step is not None:
            return checks.whole("step", step)
        self._step += any(self._last_steps.get((kind, tag)) == self._step for tag in tags)
        return self._step

    def _write(self, kind: str, values: Mapping[str, encoding.Fields], step: int | None) -> int:
        with self._lock:
            step = self._step_for(kind, values, step)
            self._file.write(step=step, summary={"value": [{"tag": tag, **fields} for tag, fields in values.items()]})
            self._last_steps.update({(kind, tag): step for tag in values})
            return step


def _tag(tag: Any) -> str:
    if not isinstance(tag, str) or not tag.strip():
        raise Error(f"A tag must be a name such as 'train/loss', not {tag!r:.80}.")
    return encoding.storable(tag)


def _as_json(metadata: Any) -> str:
    try:
        return json.dumps(dict(metadata), indent=2, ensure_ascii=False, default=str)
    except (TypeError, ValueError) as error:
        raise Error(f"metadata must be a dict with strings as keys, not {metadata!r:.80}.") from error
