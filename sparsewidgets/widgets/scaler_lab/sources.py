"""What a ScalerLab can be given: a scenario, a run that happened or is happening, or a model's layers."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from ... import progress
from ...analysis.headroom import is_headroom, survey_behind
from ...analysis.survey import Survey
from ...errors import Error
from ...loss_scaling.diagnosis import worst_series
from ...loss_scaling.history import checked_history, series_of
from ...loss_scaling.logs.reader import looks_like_path
from ...loss_scaling.scenarios import MAX_STEPS, NAMES, Scenario, as_scenario, spelling
from ...loss_scaling.watch import ScalerWatch
from ...paths import typed_path
from ...runs.training_logs import read_history
from ..common.jobs import Jobs
from ..common.messages import Handlers
from ..common.uploads import Upload, Uploader
from . import protocol

_PASTED = "pasted log"  # the name under which the browser uploads text


@dataclass(frozen=True, eq=False)
class Recorded:
    """A history that happened elsewhere. It has no gradients, so it can be stepped through but not changed."""

    name: str
    parts: dict[str, pd.DataFrame] = field(repr=False)
    #: Which of the parts is shown.
    series: str

    @property
    def history(self) -> pd.DataFrame:
        return self.parts[self.series]

    def showing(self, series: str) -> "Recorded":
        if series not in self.parts:
            raise Error(f"{self.name} has no series {series!r:.80}.")
        return replace(self, series=series)


@dataclass(frozen=True)
class Watched:
    """A run that may still be going on."""

    watch: ScalerWatch
    name: str = "your loop"

    @property
    def history(self) -> pd.DataFrame:
        return self.watch.history[-MAX_STEPS:]


@dataclass(frozen=True)
class Unread:
    """A log that was refused. It takes the screen, where an earlier verdict would pass for its own."""

    name: str


Source = Scenario | Recorded | Watched | Survey | Unread


def recorded(name: str, history: pd.DataFrame) -> Recorded:
    """Of several series, the worst is shown first."""
    if len(history) > MAX_STEPS:
        raise Error(f"The lab shows at most {MAX_STEPS:,} rows, not {len(history):,}. Pass a slice of the history.")
    parts = series_of(history.copy())
    for part in parts.values():
        checked_history(part)
    series = worst_series(history)[0] if len(parts) > 1 else next(iter(parts))
    return Recorded(f"{name} (log)" if name in NAMES else name, parts, series)


def source_of(value: Any) -> Source:
    if isinstance(value, Recorded | Watched | Survey | Unread):
        return value
    if isinstance(value, ScalerWatch):
        return Watched(value)
    if isinstance(value, pd.DataFrame):
        return survey_behind(value) if is_headroom(value) else recorded("your history", value)
    if isinstance(value, str) and spelling(value) not in NAMES:
        if looks_like_path(value) and (typed_path(value).suffix or os.sep in value or typed_path(value).exists()):
            value = typed_path(value)
        elif len(value.split()) > 3:
            return recorded("pasted log", read_history(value))
    if isinstance(value, os.PathLike):
        return recorded(typed_path(value).name, read_history(value))
    return as_scenario("start too high" if value is None else value)


def format_of(source: Source, otherwise: str) -> str:
    return (source.format if isinstance(source, Survey) else None) or otherwise


def about(source: Source) -> str:
    if isinstance(source, Scenario):
        return source.about
    if isinstance(source, Survey):
        return "One batch, as if every tensor were held in this format. Autocast keeps some in float32."
    if isinstance(source, Unread):
        return "This log could not be read, so there is no verdict."
    if isinstance(source, Watched):
        return "Your training loop, followed as it runs."
    return " ".join(source.history.attrs.get("warnings", ())) or "A recorded run: it has no gradients to replay."


class LogOpener:
    """Opens the logs that the browser names or uploads. `show` gets each of them on a background thread."""

    def __init__(
        self, jobs: Jobs, send: Callable[[Mapping[str, object]], None], show: Callable[[Recorded | Unread], None]
    ) -> None:
        self._jobs, self._show = jobs, show
        # A log is known by its content, and a TensorBoard file by one word in its name.
        self._uploader = Uploader(
            send, self._open_upload, stored_name=lambda name: "log.tfevents" if "tfevents" in name else "log"
        )

    @property
    def handlers(self) -> Handlers:
        return {"open": self._open_path, **self._uploader.handlers}

    def close(self) -> None:
        self._uploader.cancel()

    def _open_path(self, message: protocol.OpenLog) -> None:
        path = typed_path(message["path"])
        self._open(path.name, lambda: recorded(path.name, read_history(path)))

    def _open_upload(self, upload: Upload) -> None:
        self._open(next(iter(upload.paths)), lambda: _read(upload))

    def _open(self, name: str, read: Callable[[], Recorded]) -> None:
        def work() -> None:
            try:
                log = read()
            except Error:
                progress.check()  # a newer log may be on its way
                self._show(Unread(f"{name} (unread)"))
                raise
            self._show(log)

        self._jobs.run("log", work, when_busy="restart")


def _read(upload: Upload) -> Recorded:
    ((name, path),) = upload.paths.items()
    try:
        with upload.naming_the_users_files():
            return recorded(name, read_history(path))
    except Error as error:
        raise Error(str(error).replace(_PASTED, f"The {_PASTED}", 1)) from error
    finally:
        upload.discard()
