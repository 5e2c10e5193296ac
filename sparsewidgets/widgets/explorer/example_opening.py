"""Examples that the browser names by their path, uploads or pastes, or asks the model to write."""

import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, cast

from ... import progress
from ...checkpoints.transformers_adapter.tasks import purpose_of
from ...model.model import Model
from ...pruning.calibration import Calibration
from ...running.examples import own_writing
from ...running.examples.description import Examples
from ...running.task import Task
from ..common.jobs import Jobs
from ..common.messages import Handlers
from ..common.opening import LANE, MAX_UPLOAD_BYTES
from ..common.uploads import Upload, Uploader, own_name
from . import protocol

_PASTED = "pasted text"  # the name under which the browser uploads text
_IN_A_CELL = "Pass data= or evaluate= to a new sw.Explorer in a cell."


class ExampleOpener:
    """`show` gets the examples on a background thread, with a name for them if they need one."""

    def __init__(
        self,
        jobs: Jobs,
        send: Callable[[Mapping[str, object]], None],
        calibration: Callable[[], Calibration],
        show: Callable[[Examples, str | None], None],
    ) -> None:
        self._jobs, self._calibration, self._show = jobs, calibration, show
        self._uploader = Uploader(
            send, self._open_upload, stored_name=own_name, max_bytes=MAX_UPLOAD_BYTES, channel="examples-"
        )

    @property
    def handlers(self) -> Handlers:
        return {"examples": self._open_path, "own-examples": lambda _: self._write(), **self._uploader.handlers}

    def close(self) -> None:
        self._uploader.cancel()

    def _open_path(self, message: protocol.OpenExamples) -> None:
        self._start(lambda: self._show(self._examples(message["path"], message), None))

    def _write(self) -> None:
        model, processor = self._calibration().model, self._options().get("processor")
        self._start(lambda: self._show(own_writing.own_examples(model, processor), own_writing.NAME))

    def _open_upload(self, upload: Upload) -> None:
        def show() -> None:
            paths = list(upload.paths.values())
            examples = self._examples(paths if paths[1:] else paths[0], cast(protocol.Columns, upload.request))
            with ExitStack() as on_failure, upload.naming_the_users_files():
                on_failure.callback(upload.discard)
                self._show(examples, f"the {_PASTED}" if _PASTED in upload.paths else None)
                on_failure.pop_all()
            # They are read again for training, and for another model, so the files stay for as long as they do.
            weakref.finalize(examples, lambda: upload.discard())

        self._start(show)

    def _start(self, work: Callable[[], None]) -> None:
        def announced() -> None:
            progress.report("Reading the examples")
            work()

        self._uploader.cancel()
        # In the lane of Load…, since each replaces the scene.
        self._jobs.run(LANE, announced, when_busy="restart")

    def _examples(self, inputs: Any, columns: protocol.Columns) -> Examples:
        text, labels = columns["text"].strip() or None, columns["labels"].strip() or None
        return Examples(inputs, text=text, labels=labels, **self._options())

    def _options(self) -> dict[str, Any]:
        """What examples from a cell said of the model still holds."""
        before = self._calibration().task.examples
        return {"processor": before.examples.processor, "kind": before.examples.kind} if before else {}


def why_no_examples(model: Model, task: Task) -> str | None:
    """Why none can be chosen on screen. Examples from a cell may have brought the processor that the model lacks."""
    purpose = purpose_of(model)
    if reason := model.why_cannot_run():
        return f"Quality cannot be measured, because the model cannot be run. {reason}"
    if purpose.why_unsupported:
        return f"{purpose.why_unsupported.partition('. ')[0]}. {_IN_A_CELL}"
    if purpose.kind is None and task.examples is None:
        return f"Only a model from transformers says how its inputs are prepared. {_IN_A_CELL}"
    return None


def facts(model: Model, task: Task, name: str | None) -> protocol.ExampleFacts:
    purpose, examples = purpose_of(model), task.examples
    kind = examples.encoder.kind if examples else purpose.kind
    details = []
    if examples is not None:
        name, counts = name or examples.name, [examples.calibration_count, len(examples.held_out_examples)]
        if kind in ("causal-lm", "masked-lm"):
            parts = examples.calibration, examples.held_out
            counts = [sum(batch[1].numel() for batch in part) for part in parts]
        unit = " tokens" if kind in ("causal-lm", "masked-lm") else ""
        details = [f"{counts[0]:,}{unit} to calibrate", f"{counts[1]:,} held out", examples.note]
    return {
        "name": name,
        "details": " · ".join(filter(None, details)),
        "kind": kind,
        "pictures": bool(purpose.takes_pictures),
        "refusal": why_no_examples(model, task),
    }
