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
from ..paths import PathLike, local_path
from . import extra, graph
from .event_writer import EventWriter, checked_tag, command


class RunWriter:
    """Writes a new TensorBoard run. It needs the `tensorboard` extra, and threads may share it.

    A record without a step goes to the counter `step`. That moves on by one when the tag has already been logged there.

    Args:
        log_dir: The folder that holds the runs.
        run_name: The run's folder inside it. The default is the date and time. A name that is taken gets a number.

    Attributes:
        log_dir: The folder that holds the runs, as an absolute path.
        path: This run's own folder.

    Example:
        >>> with sw.RunWriter("runs", "baseline") as run:
        ...     for loss in (2.0, 1.5, 1.25):
        ...         run.add_scalar("train/loss", loss)
        >>> sw.read_runs(run.path).scalars["step"].tolist()
        [0, 1, 2]
    """

    @checks.strict_options
    def __init__(self, log_dir: PathLike = "runs", run_name: str | None = None) -> None:
        extra.require()
        self.log_dir: Path = local_path(log_dir).absolute()  # the working directory may change
        self._run = EventWriter(self.log_dir, run_name)
        self.path: Path = self._run.path

    @property
    def run_name(self) -> str:
        """The run's name in TensorBoard, with a number such as "-2" if the name was taken."""
        return self._run.name

    @property
    def command(self) -> str:
        """The shell command that opens the log folder in TensorBoard."""
        return command(self.log_dir)

    @property
    def step(self) -> int:
        """The step of records that are given none. It starts at 0, and can be set."""
        return self._run.step

    @step.setter
    def step(self, value: int) -> None:
        self._run.step = checks.whole("step", value)

    @checks.strict_options
    def add_scalar(self, tag: str, value: Any, step: int | None = None) -> None:
        """Write one number. TensorBoard keeps it as float32.

        Args:
            tag: The name of its curve.
            value: A number, or a tensor of one value. It may be NaN or infinite.
            step: The step. The default is the writer's own counter.

        Example:
            >>> with sw.RunWriter() as run:
            ...     run.add_scalar("train/loss", 0.25, step=100)
        """
        self._run.add_scalar(tag, value, step)

    @checks.strict_options
    def add_scalars(self, main: str, values: Mapping[str, Any], step: int | None = None) -> None:
        """Write several numbers at one step, each as the scalar `main/key` in this run.

        Args:
            main: The first part of each tag.
            values: The numbers, by name.
            step: The step. The default is the writer's own counter.

        Example:
            >>> with sw.RunWriter() as run:
            ...     run.add_scalars("loss", {"train": 0.25, "test": 0.5})
        """
        if not isinstance(values, Mapping):
            raise Error(f"add_scalars takes a dict of names and numbers, not {values!r:.80}.")
        self._run.add_scalars({f"{checked_tag(main)}/{key}": value for key, value in values.items()}, step)

    @checks.strict_options
    def add_histogram(self, tag: str, values: Any, step: int | None = None, *, bins: int = 64) -> None:
        """Write a histogram of the finite values.

        Once a tag has had NaN or infinite values, the scalars `tag/nans` and `tag/infs` count them.

        Args:
            tag: The histogram's name.
            values: A tensor or an array, of any shape and any real dtype.
            step: The step. The default is the writer's own counter.
            bins: The number of bins.

        Example:
            >>> with sw.RunWriter() as run:
            ...     run.add_histogram("weights", torch.randn(1000), bins=32)
        """
        self._run.add_histogram(tag, values, step, bins)

    @checks.strict_options
    def add_text(self, tag: str, text: str, step: int | None = None) -> None:
        """Write a text. It is shown as it is, never as Markdown or HTML.

        Args:
            tag: The text's name.
            text: The text.
            step: The step. The default is the writer's own counter.

        Example:
            >>> with sw.RunWriter() as run:
            ...     run.add_text("note", "Pruned once, at step 0.")
        """
        if not isinstance(text, str):
            raise Error(f"The text {tag!r} must be a string, not a {type(text).__name__}. Pass str(...) of it.")
        self._run.add_text(tag, text, step)

    @checks.strict_options
    def add_image(self, tag: str, image: Any, step: int | None = None) -> None:
        """Write an image. In a mask, True is white.

        Args:
            tag: The image's name.
            image: Height × width, with 1, 3 or 4 channels first or last if it has any. Bytes are kept, 0 to 1 goes
                from black to white, and a wider range is stretched to fit.
            step: The step. The default is the writer's own counter.

        Example:
            >>> with sw.RunWriter() as run:
            ...     run.add_image("mask", torch.rand(16, 16) > 0.5)
        """
        self._run.add_image(tag, image, step)

    @checks.strict_options
    def add_embedding(self, tag: str, vectors: Any, labels: Any = None, step: int | None = None) -> None:
        """Write points for TensorBoard's projector.

        Args:
            tag: The embedding's name.
            vectors: A matrix with a row per point.
            labels: One label per point, or a dict or DataFrame of such columns.
            step: The step. The default is the writer's own counter.

        Example:
            >>> with sw.RunWriter() as run:
            ...     run.add_embedding("words", torch.randn(3, 8), labels=["cat", "dog", "fish"])
        """
        self._run.add_embedding(tag, vectors, labels, step)

    @checks.strict_options
    def add_graph(self, source: Any, data: Any = None, *, metadata: Mapping[str, Any] | None = None) -> None:
        """Write the graph of a model, or one that you describe. TensorBoard shows one graph per run.

        Args:
            source: A model, which is not changed. Or a list of nodes, as dicts with name, op, inputs, outputs and
                attributes.
            data: The batch that a model is run on.
            metadata: A dict, which is written as JSON to the text `graph/metadata`.

        Example:
            >>> with sw.RunWriter() as run:
            ...     run.add_graph(torch.nn.Linear(4, 2), torch.ones(1, 4))
        """
        self._run.check_open()
        described = None if metadata is None else _as_json(metadata)
        if isinstance(source, torch.nn.Module | Model | Mapping | str | os.PathLike):
            if data is None:
                raise Error("The graph of a model needs a batch to run: add_graph(module, batch). Nodes go in a list.")
            nodes = graph.trace(load(source), data)
        elif isinstance(source, Iterable) and data is None:
            nodes = graph.checked_nodes(source)
        else:
            raise Error(f"add_graph takes a module and a batch, or a list of nodes alone, not {source!r:.80}.")
        self._run.add_graph(graph.graph_bytes(nodes))
        if described is not None:
            self.add_text("graph/metadata", described, self.step)

    @checks.strict_options
    def log(self, value: Any, step: int | None = None, *, prefix: str | None = None) -> None:
        """Write one of the toolkit's own values, under tags that suit it.

        Args:
            value: A model, which gives its summary and histograms. Or a summary alone, a plan, or a history: any
                DataFrame with a `step` column.
            step: The step. The default is a plan's own step, or the writer's counter. A history has its own steps.
            prefix: A name to put before each tag, which keeps two values of one kind apart.

        Example:
            >>> with sw.RunWriter() as run:
            ...     run.log(sw.plan(sw.demo.model(trained=False), sw.Recipe(0.8)))
            ...     run.log(sw.simulate("spike"), prefix="simulated")
        """
        from .reports import report

        self._run.check_open()
        report(self._run, value, step, "" if prefix is None else f"{checked_tag(prefix)}/")

    def flush(self) -> None:
        """Wait until the disk has everything. Other programs can read each record as soon as it is added.

        Example:
            >>> with sw.RunWriter() as run:
            ...     run.add_scalar("loss", 0.25)
            ...     run.flush()
        """
        self._run.flush()

    def close(self) -> None:
        """Flush the run and end it, as leaving a `with` block does. Writing to it afterwards is an error.

        Example:
            >>> run = sw.RunWriter()
            >>> run.close()
        """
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
