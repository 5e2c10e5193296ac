"""`sw.read_scaler_log`: a training log of any kind as a history."""

import warnings
from pathlib import Path
from typing import IO, Any

import pandas as pd

from .. import checks
from ..errors import Error
from ..loss_scaling.diagnosis import diagnose
from ..loss_scaling.history import joined
from ..loss_scaling.logs.reader import looks_like_path, read_file, read_stream, read_text
from ..paths import PathLike, typed_path
from ..text_files import checked_encoding
from . import loss_scales
from .folder import LogFolder

_TRAINER_STATE = "trainer_state.json"


@checks.strict_options
def read_scaler_log(path_or_text: PathLike | bytes | IO[Any], *, encoding: str | None = None) -> pd.DataFrame:
    """Read the loss scale, the skipped steps, the loss and the gradient norm from a training log.

    It knows the loss scaler lines of DeepSpeed, Megatron, fairseq and Apex, the status lines of most trainers, the
    Hugging Face Trainer's `trainer_state.json`, and TensorBoard runs.

    Args:
        path_or_text: A path, an open file, or the log itself as text or bytes. It may be gzipped. A folder is a
            checkpoint of the Hugging Face Trainer, or holds TensorBoard runs.
        encoding: That of the log's bytes, such as "utf-16-le". By default it is detected.

    Returns:
        A history: a DataFrame with the columns `step`, `overflow` and `scale`, and `loss` and `grad_norm` if the log
        has them. `attrs["verdict"]` is the text of `sw.diagnose` for it, and `attrs["warnings"]` says what was
        left out.

    Example:
        >>> line = "Gradient overflow.  Skipping step, loss scaler 0 reducing loss scale to 32768.0"
        >>> sw.read_scaler_log(line)["scale"].tolist()
        [32768.0]
        >>> sw.diagnose(sw.read_scaler_log("{'loss': 0.0, 'grad_norm': nan, 'epoch': 0.4}")).kind
        'collapse'
    """
    history = read_history(path_or_text, checked_encoding(encoding))
    history.attrs["verdict"] = str(diagnose(history))
    for sentence in history.attrs["warnings"]:
        warnings.warn(sentence, stacklevel=3)
    return history


def read_history(source: PathLike | bytes | IO[Any], encoding: str | None = None) -> pd.DataFrame:
    if isinstance(source, bytes) or (isinstance(source, str) and not looks_like_path(source)):
        return read_text(source, encoding)
    if hasattr(source, "read"):
        return read_stream(source, encoding)
    path = typed_path(source)
    if (path / _TRAINER_STATE).is_file():
        return read_file(path / _TRAINER_STATE, encoding)
    return _read_runs(path) if path.is_dir() or "tfevents" in path.name else read_file(path, encoding)


def _read_runs(path: Path) -> pd.DataFrame:
    if path.is_dir() and not any(path.rglob("*tfevents*")):
        raise Error(f"{path} is not a file, and holds no {_TRAINER_STATE} or TensorBoard runs. Name the log itself.")
    folder = LogFolder(path)
    tags = {run: loss_scales.best_tag(folder.tags(run, "scalars")) for run in folder.runs}
    if not (parts := {run: loss_scales.history(folder, run, tag) for run, tag in tags.items() if tag}):
        raise Error(f"The runs in {path} have no tag that looks like a loss scale, a training loss or a gradient norm.")
    history = joined(parts)
    history.attrs["warnings"] = folder.problems()
    return history
