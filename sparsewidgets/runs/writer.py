"""`sw.RunWriter`: one TensorBoard run."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

import torch

from .. import checks
from ..checkpoints.loading import load
from ..errors import Error
from ..model.model import Model
from ..paths import PathLike
from . import extra, graph, location
from .run import Run, checked_tag


class RunWriter:
    """Writes a new run under `log_dir`. If the name is taken, the run gets a numbered one: see `run_name`.

    A record without a step goes to the counter `step`. That moves on by one when the tag has already been logged there.
    """

    @checks.strict_options
    def __init__(self, log_dir: PathLike = "runs", run_name: str | None = None) -> None:
        extra.require()
        self.log_dir: Path = location.local_path(log_dir)
        self._run = Run(self.log_dir, run_name)
        self.path: Path = self._run.path

    @property
    def run_name(self) -> str:
        return self._run.name

    @property
    def command(self) -> str:
        """The shell command that opens the log folder in TensorBoard."""
        return location.command(self.log_dir)

    @property
    def step(self) -> int:
        return self._run.step

    @step.setter
    def step(self, value: int) -> None:
        self._run.step = checks.whole("step", value)

    @checks.strict_options
    def add_scalar(self, tag: str, value: Any, step: int | None = None) -> None:
        """One number, NaN and infinite included. TensorBoard keeps it as float32."""
        self._run.add_scalar(tag, value, step)

    @checks.strict_options
    def add_scalars(self, main: str, values: Mapping[str, Any], step: int | None = None) -> None:
        """Each value as the scalar `main/key`, in this run."""
        if not isinstance(values, Mapping):
            raise Error(f"add_scalars takes a dict of names and numbers, not {values!r:.80}.")
        self._run.add_scalars({f"{checked_tag(main)}/{key}": value for key, value in values.items()}, step)

    @checks.strict_options
    def add_histogram(self, tag: str, values: Any, step: int | None = None, *, bins: int = 64) -> None:
        """The finite values. Once there are others, the scalars `tag/nans` and `tag/infs` count them."""
        self._run.add_histogram(tag, values, step, bins)

    @checks.strict_options
    def add_text(self, tag: str, text: str, step: int | None = None) -> None:
        """Shown as it is, never as Markdown or HTML."""
        if not isinstance(text, str):
            raise Error(f"The text {tag!r} must be a string, not a {type(text).__name__}. Pass str(...) of it.")
        self._run.add_text(tag, text, step)

    @checks.strict_options
    def add_image(self, tag: str, image: Any, step: int | None = None) -> None:
        """Height × width, with 1, 3 or 4 channels first or last if any. In a mask, True is white."""
        self._run.add_image(tag, image, step)

    @checks.strict_options
    def add_embedding(self, tag: str, vectors: Any, labels: Any = None, step: int | None = None) -> None:
        """A row per point, for the projector. `labels` has one label per point, or is a dict or table of such lists."""
        self._run.add_embedding(tag, vectors, labels, step)

    @checks.strict_options
    def add_graph(self, source: Any, data: Any = None, *, metadata: Mapping[str, Any] | None = None) -> None:
        """The graph of a model on a batch, or of a list of dicts with name, op, inputs, outputs and attributes.

        `metadata` becomes the text `graph/metadata`, as JSON.
        """
        from .tracing import trace

        self._run.check_open()
        described = None if metadata is None else _as_json(metadata)
        if isinstance(source, torch.nn.Module | Model | Mapping | str | os.PathLike):
            if data is None:
                raise Error("The graph of a model needs a batch to run: add_graph(module, batch). Nodes go in a list.")
            nodes = trace(load(source), data)
        elif isinstance(source, Iterable) and data is None:
            nodes = graph.checked_nodes(source)
        else:
            raise Error(f"add_graph takes a module and a batch, or a list of nodes alone, not {source!r:.80}.")
        self._run.add_graph(graph.graph_bytes(nodes))
        if described is not None:
            self.add_text("graph/metadata", described, self.step)

    @checks.strict_options
    def log(self, value: Any, step: int | None = None, *, prefix: str | None = None) -> None:
        """A model's summary and histograms, a summary alone, a plan, a scaler history or a training history.

        `prefix` is put before each tag, to keep two of a kind apart.
        """
        from .reports import report

        self._run.check_open()
        report(self._run, value, step, "" if prefix is None else f"{checked_tag(prefix)}/")

    def flush(self) -> None:
        """Wait until the disk has everything. Other programs can read each record as soon as it is added."""
        self._run.flush()

    def close(self) -> None:
        self._run.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<RunWriter {self.run_name!r}{'' if self._run.is_open else ', closed'}: {self.command}>"


def _as_json(metadata: Any) -> str:
    try:
        return json.dumps(dict(metadata), indent=2, ensure_ascii=False, default=str)
    except (TypeError, ValueError) as error:
        raise Error(f"metadata must be a dict with strings as keys, not {metadata!r:.80}.") from error
