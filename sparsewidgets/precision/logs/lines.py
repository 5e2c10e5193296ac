"""What one line tells: a scaler's messages or a step's figures, with their rank, time and step."""

import math
import re
from dataclasses import dataclass
from typing import Any

from . import wordings

_NUMBER = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?|inf\b)"
_EVENTS = {
    name: re.compile(re.sub(r"(?<!P)<(\w+)>", lambda slot: f"(?P<{slot[1]}>{_NUMBER})", wording), re.ASCII)
    for name, wording in wordings.EVENTS.items()
}
_FIGURE = re.compile(
    r"(?<![\w./-])(?:" + "|".join(f"(?P<{key}>{'|'.join(names)})" for key, names in wordings.FIGURES.items()) + ")"
    rf"[\"']?(?: ?[:=] ?| )[\"']?(?:tensor\()?(?P<value>-?(?:{_NUMBER}|nan\b|infinity\b))(?![\w%/])",
    re.ASCII,
)
_STEPS = [re.compile(pattern) for pattern in (*wordings.STEPS, wordings.BAR)]
_NOT_TRAINING, _FRAGMENTS = re.compile(wordings.NOT_TRAINING), re.compile(wordings.FRAGMENTS)
_STOPS = re.compile("|".join(wordings.STOPS).encode())
_COLOUR = re.compile(r"(?:\x1b|\\u001b|\\x1b|#033)\[[0-9;?]*[a-z]")
_LABEL = re.compile(r"^\d+:(?= )")
_RANKS = re.compile(r"(?:\brank|\[default|\bnode|\bworker)[ :=_-]{0,2}(\d+)")
_TIME = re.compile(r"(?<![\d:<])(?<!eta )(?<!eta: )(\d\d):(\d\d):(\d\d)(?![\d<])")
_MAY_NAME_STEP = re.compile(rb"step|iter|num_updates|/\d+ ?[\[\]]")
_OTHER_WORK = re.compile(rb"eval|valid|load|map|sav|token|fetch|generat")
_PADDING = re.compile(rb" {3,}")
# No scaler cuts by more, so a line that says so has lost digits.
_DEEPEST_CUT = 16


@dataclass(slots=True)
class Message:
    """One wording of a scaler's event. NaN is a scale that it does not name."""

    wording: str
    before: float
    after: float
    left: int | None
    scaler: str
    rank: str
    seconds: int | None
    step: int | None


@dataclass(slots=True)
class Reading:
    """The figures of one status line. None is a figure that it does not give, and NaN one that it gives as NaN."""

    step: int | None
    loss: float | None = None
    norm: float | None = None
    scale: float | None = None
    skipped_lately: float | None = None
    skipped_in_all: float | None = None
    stopped: bool | None = None

    @property
    def is_finite(self) -> bool:
        return all(each is None or math.isfinite(each) for each in (self.loss, self.norm))

    @property
    def looks_dead(self) -> bool:
        if self.loss is None:
            return not self.is_finite or bool(self.stopped)
        return self.loss == 0 or not math.isfinite(self.loss)


def plain(raw: bytes) -> str:
    """The line as text, without colour codes and with single spaces."""
    text = raw.decode(errors="replace")
    if "[" in text:
        text = _COLOUR.sub("", text)
    return " ".join(text.replace("\ufffd", " ").replace("\ufeff", "").split())


def messages(raw: bytes) -> list[Message] | None:
    """Every scaler message on a line, where several ranks may have written at once. None if it has a broken one."""
    line = plain(raw)
    if found := _messages(line):
        return found
    if not _FRAGMENTS.search(line.replace(" ", "")):
        return []
    # A terminal fills each row with blanks, also in the middle of a word.
    return _messages(plain(_PADDING.sub(b"", raw))) or None


def _messages(line: str) -> list[Message]:
    matches = [(match, name) for name, pattern in _EVENTS.items() for match in pattern.finditer(line)]
    found, start = [], 0
    for match, name in sorted(matches, key=lambda each: each[0].start()):
        parts, front, start = match.groupdict(), line[start : match.start()], match.end()
        before, after = (float((parts.get(key) or "nan").replace(",", "")) for key in ("before", "after"))
        left, step = (int(parts[key]) if parts.get(key) else None for key in ("left", "step"))
        if name == "static" or left is not None:
            before = after = after if math.isnan(before) else before
        if name == "using":
            after = max(before / 2, 1)  # Apex names the scale that failed, and then halves it
        if before > after * _DEEPEST_CUT > 0:
            continue
        if name == "attempt" and "overflow detected" in front:
            name = "detected"  # one rank may say both of one event
        time = _TIME.search(front)
        seconds = int(time[1]) * 3600 + int(time[2]) * 60 + int(time[3]) if time else None
        rank = " ".join(_LABEL.findall(front) + _RANKS.findall(front))
        step = step_in(front) if step is None else step
        found.append(Message(name, before, after, left, parts.get("scaler") or "0", rank, seconds, step))
    return found


def reading(raw: bytes) -> Reading | None:
    line, figures = plain(raw), dict[str, Any]()
    for match in _FIGURE.finditer(line):
        if not figures and _NOT_TRAINING.search(line, 0, match.start()):
            return None
        key = next(key for key in wordings.FIGURES if match[key])
        figures.setdefault(key, float(match["value"].replace(",", "")))
    if figures.pop("nans_lately", 0):
        figures.setdefault("loss", math.nan)  # Megatron leaves a NaN loss out
    if not figures or "train_runtime" in line:  # the Hugging Face Trainer's summary
        return None
    found = Reading(step_in(line), **figures)
    counts = (found.skipped_lately or 0, found.skipped_in_all or 0)
    if not ((found.scale or 0) >= 0 and all(0 <= count < 2**53 for count in counts)):
        return None
    if found.skipped_in_all is not None:
        # DeepSpeed counts the steps that are done, so the last of them is one less. Other programs skip other things.
        return Reading(found.step - 1, **figures) if found.step and found.step >= found.skipped_in_all else None
    is_setting = figures.keys() == {"scale"} and found.step is None and re.search(r"[\"'(]", line)
    return None if is_setting else found


def has_stop(raw: bytes) -> bool:
    return bool(_STOPS.search(raw))


def step_in(text: str, *, bars: bool = True) -> int | None:
    """The last step that the text names, or else the last count of a progress bar."""
    for pattern in _STEPS if bars else _STEPS[:-1]:
        if matches := list(pattern.finditer(text)):
            parts = matches[-1].groupdict()
            epochs = max(int(parts.get("epoch", 0)) - bool(parts.get("from_one")), 0)
            return epochs * int(parts.get("length", 0)) + int(parts["step"].replace(",", ""))
    return None


def last_step_in(raw: bytes) -> int | None:
    """The step that the lines before an event had reached. Progress bars of other work do not count."""
    for line in reversed(raw.splitlines()):
        if (
            _MAY_NAME_STEP.search(line)
            and (step := step_in(plain(line), bars=not _OTHER_WORK.search(line))) is not None
        ):
            return step
    return None
