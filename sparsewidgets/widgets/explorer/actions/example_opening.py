"""Examples that the browser names by their path, uploads or pastes, or asks the model to write."""

import csv
import json
import re
import weakref
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, cast

from .... import progress
from ....analysis.calibration import Calibration
from ....checkpoints.transformers_adapter.tasks import purpose_of
from ....errors import Error
from ....model.model import Model
from ....tasks import kinds
from ....tasks.description import Examples
from ....tasks.encoding import processor_for
from ....tasks.writing import OWN_WRITING
from ...common.jobs import Jobs
from ...common.messages import Handlers
from ...common.opening import LANE, MAX_UPLOAD_BYTES
from ...common.uploads import Upload, Uploader, own_name
from .. import protocol

_PASTED = "pasted text"  # the name under which the browser uploads text
_NO_LABELS = "none"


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
        self._start(lambda: self._show(_written_by(model, processor), OWN_WRITING))

    def _open_upload(self, upload: Upload) -> None:
        def show() -> None:
            paths = list(upload.paths.values())
            examples = self._examples(paths if paths[1:] else paths[0], cast(protocol.Reading, upload.request))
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
            try:
                work()
            except Error as error:  # of the forms that read files, only this one has a box for the encoding
                if "with encoding=" not in str(error):
                    raise
                raise Error(str(error).replace("with encoding=", "under Encoding")) from error

        self._uploader.cancel()
        # In the lane of Load…, since each replaces the scene.
        self._jobs.run(LANE, announced, when_busy="restart")

    def _examples(self, inputs: Any, typed: protocol.Reading) -> Examples:
        return Examples(
            inputs,
            text=_columns(typed["text"]),
            labels=False if typed["labels"].strip() == _NO_LABELS else _columns(typed["labels"]),
            classes=_classes(typed["classes"]),
            encoding=typed["encoding"].strip() or None,
            **self._options(),
        )

    def _options(self) -> dict[str, Any]:
        """The options of the earlier examples that describe the model, and so still hold."""
        before = self._calibration().task.examples
        return {"processor": before.examples.processor, "kind": before.examples.kind} if before else {}


def _columns(typed: str) -> str | list[str] | None:
    """Commas part several names. One that holds a comma itself goes in quotes."""
    names = [name.strip() for name in next(csv.reader([typed.strip()], skipinitialspace=True), [])]
    return names if names[1:] else next(iter(names), None)


def _classes(typed: str) -> dict[str, str | int | None] | None:
    """As in 0=negative, 4=positive, or as the JSON that errors suggest. A label without a class is left out."""
    if not (typed := typed.strip()):
        return None
    refusal = f"Under Classes, give each label its class, as in 0=negative, 4=positive, not {typed!r:.80}."
    if typed.startswith("{"):
        try:
            return dict(json.loads(typed))
        except ValueError:
            raise Error(refusal) from None
    # A class's name may hold commas, so only one that comes before the next label parts two entries.
    entries = [[part.strip() for part in each.partition("=")] for each in re.split(r",(?=[^,=]*=)", typed)]
    if not all(label and equals for label, equals, _ in entries):
        raise Error(refusal)
    return {label: int(name) if name.isdecimal() else name.strip('"') or None for label, _, name in entries}


def _written_by(model: Model, processor: object) -> Examples:
    kind = kinds.recognised(purpose_of(model))
    if kind is None or not kind.writes_own_examples:
        raise Error(f"{model.name} is no causal language model, so it cannot write its own examples.")
    return Examples(kind.own_examples(model, processor_for(model, processor, kind.modality)), processor=processor)
