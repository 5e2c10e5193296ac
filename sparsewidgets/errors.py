"""The errors that a user can cause."""

import difflib
import sysconfig
import traceback
from collections.abc import Iterable, Sequence
from pathlib import Path

_LIBRARIES = str(Path(__file__).parent), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")


class Error(Exception):
    """Something is wrong with the input. The message names the cause and the way out."""

    def _render_traceback_(self) -> list[str]:
        """What a notebook shows. The user's own lines stay, and those of libraries go, which would bury the message."""
        shown = traceback.TracebackException.from_exception(self)
        frames = [each for each in shown.stack if not any(map(Path(each.filename).is_relative_to, _LIBRARIES))]
        shown.stack = traceback.StackSummary.from_list(frames)
        return "".join(shown.format()).splitlines()


class StaleError(Error):
    """The weights are no longer those that were ranked."""


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that names the known word closest to `word`."""
    closest = difflib.get_close_matches(word, list(known), n=1, cutoff=0)
    return f" The closest is {closest[0]!r}." if closest else ""


def listed(names: Sequence[str], shown: int = 4) -> str:
    """The first few names in quotes, and how many more there are."""
    return ", ".join(map(repr, names[:shown])) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def counted(count: int, noun: str) -> str:
    """The count with its noun, as in "1 step" and "1,200 steps"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
