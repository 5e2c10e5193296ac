"""The wordings of the frameworks, and what else a line tells: its rank, its time and its step."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

FORMATS = "DeepSpeed, Megatron, fairseq and Apex"
# Every wording holds one of these. Searching for them is far quicker than matching each line.
KEYWORDS = (b"scale", b"overflow")

_NUMBER = r"(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?(?:e[-+]?\d+)?|inf\b)"
_WORDINGS = {
    "attempt": r"skipping step\. attempted loss scale: ?<before>, ?"
    r"(?:reducing to:? ?<after>|but hysteresis is (?P<left>\d+))",
    "iteration": r"grad overflow on iteration:? (?P<step>\d{1,15})",
    "reducing": r"reducing dynamic loss scale from <before> to <after>",
    "static": r"using static loss scale of:? <after>",
    "growth": r"increasing dynamic loss scale from <before> to <after>",
    "fairseq": r"overflow detected, (?:ignoring gradient, )?setting loss scale to: ?<after>",
    "apex": r"gradient overflow\. skipping step,(?: loss scaler \d+)? reducing (?:loss )?scale to <after>",
    "stop": r"loss scale already at minimum|minimum loss scale reached \(<floor>",
    "interval": r"iteration (?P<step>\d{1,15}) ?/ ?\d+ \|.{0,600}?loss[ _]scale: ?<after>"
    r"(?:.{0,600}?number of skipped iterations: ?(?P<skipped>\d{1,15}))?",
}
_PATTERNS = {
    name: re.compile(re.sub(r"(?<!P)<(\w+)>", lambda slot: f"(?P<{slot[1]}>{_NUMBER})", wording), re.ASCII)
    for name, wording in _WORDINGS.items()
}
_COLOUR = re.compile(r"(?:\x1b|\\u001b|\\x1b|#033)\[[0-9;?]*[a-z]")
_LABEL = re.compile(r"^\d+:(?= )")
_RANKS = re.compile(r"(?:\brank|\[default|\bnode|\bworker)[ :=_-]{0,2}(\d+)")
_TIME = re.compile(r"(?<![\d:<])(\d\d):(\d\d):(\d\d)(?![\d<])")
_STEP = re.compile(
    r"(?<![a-z_/])(?:global[ _]?)?(?:step|iter|iteration|num_updates)[\"']?[ :=#]{1,12}"
    r"(\d{1,3}(?:,\d{3})+|\d{1,15})(?![\d.]\d|\d)"
)
# A full progress bar is left out: it shows work that is over, such as preparing the data.
_BAR = re.compile(r"(?<!\d)(\d{1,15})/(?!\1 )\d+ \[\d+:\d\d")
_MAY_NAME_STEP = re.compile(rb"step|iter|num_updates|/\d+ \[")
_OTHER_WORK = re.compile(rb"eval|valid|load|map|sav|token|fetch|generat")


@dataclass(slots=True)
class Message:
    """One wording on one line. NaN is a scale that it does not name."""

    wording: str
    before: float
    after: float
    left: int | None
    skipped: int | None
    rank: str
    seconds: int | None
    step: int | None


def plain(raw: bytes) -> str:
    """The line as text, without colour codes and with single spaces."""
    text = raw.decode(errors="replace")
    if "[" in text:
        text = _COLOUR.sub("", text)
    return " ".join(text.replace("\ufffd", " ").replace("\ufeff", "").split())


def messages(line: str) -> Iterator[Message]:
    """Every scaler message on a line. There can be several, where ranks wrote at the same time."""
    if "number of skipped" in line and "overflow" not in line:
        names: tuple[str, ...] = ("interval",)
    else:
        names = tuple(_PATTERNS)
    found = [(match, name) for name in names for match in _PATTERNS[name].finditer(line)]
    start = 0
    for match, name in sorted(found, key=lambda each: each[0].start()):
        parts, front, start = match.groupdict(), line[start : match.start()], match.end()
        before, after = (float((parts.get(key) or "nan").replace(",", "")) for key in ("before", "after"))
        left, skipped, step = (int(parts[key]) if parts.get(key) else None for key in ("left", "skipped", "step"))
        if name == "static" or left is not None:
            before = after = after if math.isnan(before) else before
        if name == "interval":
            yield Message(name, before, after, left, skipped, "", None, step)
            continue
        if name == "attempt" and "overflow detected" in front:
            name = "detected"  # one rank may say both of one event
        time = _TIME.search(front)
        seconds = int(time[1]) * 3600 + int(time[2]) * 60 + int(time[3]) if time else None
        rank = " ".join(_LABEL.findall(front) + _RANKS.findall(front))
        yield Message(name, before, after, left, skipped, rank, seconds, step_in(front) if step is None else step)


def step_in(text: str, *, bars: bool = True) -> int | None:
    """The last step that the text names, or else the last count of a progress bar."""
    found = _STEP.findall(text) or (_BAR.findall(text) if bars else [])
    return int(found[-1].replace(",", "")) if found else None


def last_step_in(raw: bytes) -> int | None:
    """The step that the lines before an event had reached. Progress bars of other work do not count."""
    for line in reversed(raw.splitlines()):
        if (
            _MAY_NAME_STEP.search(line)
            and (step := step_in(plain(line), bars=not _OTHER_WORK.search(line))) is not None
        ):
            return step
    return None
