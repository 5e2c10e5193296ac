"""What one line tells: a scaler's messages or a step's figures, with their rank, time and step."""

import math
import re
from dataclasses import dataclass, field
from typing import Any

from . import wordings

_NUMBER = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?|inf\b)"
_EVENTS = {
    name: re.compile(re.sub(r"(?<!P)<(\w+)>", lambda slot: f"(?P<{slot[1]}>{_NUMBER})", wording), re.ASCII)
    for name, wording in wordings.EVENTS.items()
}
_FIGURE = re.compile(
    r"(?<![\w./-])(?:" + "|".join(f"(?P<{key}>{'|'.join(names)})" for key, names in wordings.FIGURES.items()) + ")"
    rf"[\"']?(?: ?[:=] ?| )[\"']?(?:tensor\()?(?P<value>-?(?:{_NUMBER}|nan\b|infinity\b))(?![\w%/]|[.,]\d)",
    re.ASCII,
)
_STEPS = [re.compile(pattern) for pattern in (*wordings.STEPS, wordings.BAR)]
_SUMMARY, _FRAGMENTS = re.compile(wordings.SUMMARY), re.compile(wordings.FRAGMENTS)
_VALIDATION_LINE, _TOTAL_LOSS = re.compile(rf"\b(?:{wordings.VALIDATION})\b"), re.compile(wordings.TOTAL_LOSS)
_VALIDATION_NAME, _NO_READING = (
    re.compile(rf"(?<![a-z])(?:{words})(?![a-z])") for words in (wordings.VALIDATION, wordings.NO_READING)
)
# tqdm blanks its bar to print a line, and then draws it again with the count of that moment.
_BLANKED_BAR = re.compile(rb"[\r\n] {8,}[\r\n]+\Z")
_REDRAWN_BAR = re.compile(rb"[\r\n]+[^\r\n]*?\| *(\d{1,15})/\d+ \[\d+:\d\d")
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
    nan_validation: bool | None = None
    loss_name: str = field(default="", compare=False)
    step_is_exact: bool = field(default=True, compare=False)

    @property
    def has_total_loss(self) -> bool:
        return bool(_TOTAL_LOSS.fullmatch(self.loss_name))

    @property
    def is_only_validation(self) -> bool:
        return self == Reading(self.step, nan_validation=self.nan_validation)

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
        if name == "diffusion":
            after = _power_of_two(float(parts["exponent"]))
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


def _power_of_two(exponent: float) -> float:
    return math.inf if exponent > 1023 else 2.0**exponent


def _figures(line: str) -> dict[str, Any]:
    matches = list(_FIGURE.finditer(line))
    is_validation = matches and _VALIDATION_LINE.search(line, 0, matches[0].start())
    figures: dict[str, Any] = {}
    losses: dict[str, float] = {}
    for match in matches:
        key, value = next(key for key in wordings.FIGURES if match[key]), float(match["value"].replace(",", ""))
        if key != "loss":
            if not is_validation:
                figures.setdefault(key, value)
        elif _NO_READING.search(match[key]):
            continue
        elif is_validation or _VALIDATION_NAME.search(match[key]):
            figures.setdefault("nan_validation", not math.isfinite(value))
        else:
            losses.setdefault(match[key], value)
    if figures.pop("nans_lately", 0):
        losses.setdefault("loss", math.nan)  # Megatron leaves a NaN loss out
    if losses:
        name = next(filter(_TOTAL_LOSS.fullmatch, losses), next(iter(losses)))
        figures |= {"loss": losses[name], "loss_name": name}
    if "exponent" in figures:
        figures["scale"] = _power_of_two(figures.pop("exponent"))
    return figures


def reading(raw: bytes) -> Reading | None:
    line = plain(raw)
    if not (figures := _figures(line)) or _SUMMARY.search(line):
        return None
    found = Reading(None, **figures)
    # An evaluation's bar counts its own batches.
    if named := _step_match(line, bars=not found.is_only_validation):
        # A bar may be some steps behind a line that is printed after it.
        is_behind = named.re is _STEPS[-1] and not _FIGURE.search(line[named.end() :].partition("]")[0])
        found.step, found.step_is_exact = _step_of(named), not (is_behind or named.groupdict().get("rounded"))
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
    return _step_of(match) if (match := _step_match(text, bars=bars)) else None


def _step_match(text: str, *, bars: bool) -> re.Match[str] | None:
    for pattern in _STEPS if bars else _STEPS[:-1]:
        if matches := list(pattern.finditer(text)):
            return matches[-1]
    return None


def _step_of(match: re.Match[str]) -> int:
    parts = match.groupdict()
    epochs = max(int(parts.get("epoch", 0)) - bool(parts.get("from_one")), 0)
    return epochs * int(parts.get("length", 0)) + int(float(parts["step"].replace(",", "")))


def redrawn_step(before: bytes, after: bytes) -> int | None:
    """The step of a line that a progress bar made way for, from the text on either side of it."""
    bar = _BLANKED_BAR.search(before[-512:]) and _REDRAWN_BAR.match(after)
    return int(bar[1]) if bar else None


def last_step_in(raw: bytes) -> int | None:
    """The step that the lines before an event had reached. Progress bars of other work do not count."""
    for line in reversed(raw.splitlines()):
        if (
            _MAY_NAME_STEP.search(line)
            and (step := step_in(plain(line), bars=not _OTHER_WORK.search(line))) is not None
        ):
            return step
    return None
